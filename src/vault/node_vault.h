/* The vault of a node in a fleet. It has no master key and no files. It gets the secrets of the node's
 * sandboxes from the control servers, and passes them to their gateways as any vault does.
 *
 * It signs the gateways' certificates with a CA of its own, which the fleet's gateway CA has certified for a
 * limited time. So a guest can reach a new host while the control servers are down. */
#pragma once

#include "protocol/rpc.h"
#include "vault/vault.h"

extern const SecretSource fleet_source;

/* The calls that it answers for the server. Their context is the Vault. */
extern const RpcMethod node_vault_methods[];
