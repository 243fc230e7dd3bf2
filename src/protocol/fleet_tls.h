/* Connections between the machines of a fleet: TCP, a preamble, and then TLS under the fleet's own CA.
 *
 * The preamble begins with a NUL, which neither HTTP nor TLS does. So a control server takes these
 * connections on the port of its API. Each certificate has one name, which says what its holder is. Those
 * names are under .invalid, so they never lead anywhere. */
#pragma once

#include "async/tls.h"
#include "base/strv.h"
#include "crypto/primitives.h"
#include "policy/address.h"

#define CONTROL_TLS_NAME "control.airlock.invalid"
#define NODE_TLS_SUFFIX ".node.airlock.invalid"

enum {
    NODE_NAME_MAX = 63,
    FLEET_ADDRESS_SIZE = 272, /* of HOST:PORT, with the terminator */
};

int node_name_check(Str name, Error *err);

/* For both ends. `identity` is a key and its certificate in PEM, and is empty for a node that has yet to
 * enrol. The caller frees the context. */
int fleet_tls_context_new(Str identity, Str ca, SSL_CTX **ret, Error *err);

/* Splits HOST:PORT, where an IPv6 address is in brackets. `host` points into `address`, without them. */
int fleet_address_parse(Str address, Str *host, uint16_t *port, Error *err);

/* The reverse: adds ADDRESS:PORT to the list. */
void fleet_address_add(Strv *list, const Address *address, uint16_t port);

/* Returns a socket that is connected to HOST:PORT. Yields. */
int fleet_dial(const char *address, Error *err);

/* Succeeds only if the other end has a certificate for `name`. `*ret` must be closed in any case. Yields. */
int fleet_connect(SSL_CTX *context, const char *address, const char *name, Conn *ret, Error *err);

/* Waits for the first byte. Returns 1 if it begins the preamble, and 0 if not. It reads nothing. Yields. */
int fleet_is_calling(const Conn *conn);

/* Accepts a peer with no certificate too. `*context` is read only once the peer has spoken. Yields. */
int fleet_accept(SSL_CTX *const *context, Conn *conn);

typedef struct {
    bool is_control;
    char node[NODE_NAME_MAX + 1]; /* empty unless it is one */
    Sha256 key;                   /* of its public key */
} FleetIdentity;

/* Who the other end has proved to be. All zeroes if it showed no certificate. */
FleetIdentity fleet_peer_identity(const Conn *conn);

/* The SHA-256 of a public key in DER. */
Sha256 public_key_digest(const EVP_PKEY *key);

/* A join token is this prefix, a secret, a dot, and the public_key_digest() of the fleet's CA. The secret of
 * a pod is its service account's token, which has dots of its own. */
#define JOIN_TOKEN_PREFIX "airlock-join-"

typedef struct {
    Str secret, ca_digest; /* both point into the token */
} JoinToken;

int join_token_parse(Str text, JoinToken *ret, Error *err);
