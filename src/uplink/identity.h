/* What the uplink keeps in HOME_UPLINK: the node's key and certificate, the fleet's CA, and the fleet's
 * addresses. */
#pragma once

#include "base/json.h"
#include "config/membership.h"
#include "crypto/certificate.h"
#include "protocol/fleet_tls.h"

typedef struct {
    Membership membership;
    KeyPair own; /* it has no certificate until the node has enrolled */
    Buf ca;      /* in PEM; empty until the node has enrolled */
    SSL_CTX *tls;
    json_t *addresses; /* {"controls", "closed", "digest"} */
} Identity;

/* Makes the key if there is none. It is stored before it is first used, so that an enrolment can be repeated.
 * Blocks. */
int identity_load(Identity *ret, Error *err);

/* Whether the node has a certificate that has not expired. */
bool identity_is_enrolled(const Identity *identity);

/* Both store what they are given. The first borrows {"certificate", "pem"}, and the second {"controls", ...}.
 * They yield. */
int identity_set_certificate(Identity *identity, const json_t *issued, Error *err);
int identity_set_addresses(Identity *identity, json_t *addresses, Error *err);
