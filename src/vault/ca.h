/* The certificate authority that signs the gateways' certificates. Only this installation's guests trust
 * it. */
#pragma once

#include "base/home.h"
#include "crypto/certificate.h"
#include "policy/host.h"
#include "vault/encrypted_file.h"

#define CA_FILE HOME_VAULT "/authority"

/* Creates the CA on first use. The caller owns `*ret`. Yields. */
int ca_load(const MasterKey *master, KeyPair *ret, Error *err);

/* Appends, as PEM, a new key and a certificate for `host`. */
int ca_issue(const KeyPair *ca, const Host *host, Buf *out, Error *err);

/* Appends the CA's own certificate, as PEM. */
void ca_export(const KeyPair *ca, Buf *out);

/* The CA that the machines of a fleet trust. No guest does. */
#define FLEET_CA_FILE HOME_VAULT "/fleet-authority"
int fleet_ca_load(const MasterKey *master, KeyPair *ret, Error *err);
