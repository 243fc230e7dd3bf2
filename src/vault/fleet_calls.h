/* What the vault of a control server answers beyond any vault's calls: certificates for the fleet's machines,
 * and what nodes need for their gateways. The server has checked that the node may have it. Their context is
 * the Vault. */
#pragma once

#include "protocol/rpc.h"

/* Gives {"pem"} of the fleet's CA, and with a "name" and a public "key", the "certificate" for those. */
int fleet_certify_machine(void *vault, Message *request, Message *reply, Error *err);

/* Gives {"pem"} with a key and a certificate for the API, for the "names" of certificate_issue(). */
int fleet_certify_api(void *vault, Message *request, Message *reply, Error *err);

/* Gives {"certificate"} for a node's own gateway CA, or nothing if the fleet's cannot delegate. */
int fleet_delegate(void *vault, Message *request, Message *reply, Error *err);

/* One for each member of SecretSource. */
int fleet_list_secrets(void *vault, Message *request, Message *reply, Error *err);
int fleet_get_value(void *vault, Message *request, Message *reply, Error *err);
int fleet_note_use(void *vault, Message *request, Message *reply, Error *err);
int fleet_sign(void *vault, Message *request, Message *reply, Error *err);
int fleet_issue_leaf(void *vault, Message *request, Message *reply, Error *err);
