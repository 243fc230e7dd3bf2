/* The vault holds the master key, the secrets and the key of the gateways' CA. This header has the state
 * that its modules share.
 *
 * The server can store and list secrets, but cannot read a value back. For each sandbox it passes in a
 * grant: one end of a socket, with the names of that sandbox's secrets. The gateway that holds the other
 * end is sent those secrets, and may ask for certificates. An SSH key is not sent: the gateway asks for
 * signatures. A grant lasts as long as its socket, so there is no table of sandboxes that could go stale.
 *
 * The vault has no network, and runs no programs. It asks the launcher to call a token endpoint, read a
 * file or run a command. */
#pragma once

#include "protocol/grant.h"
#include "vault/ca.h"
#include "vault/secrets.h"

typedef struct Vault Vault;

/* Where the vault gets what it gives to the gateway of `sandbox`: from its own files, or on a node of a fleet
 * from the control servers. Each call may yield. */
typedef struct {
    /* Gives {"secrets", "jar_key"}, and with an SSH key among them "ssh_host_key". */
    int (*list)(Vault *vault, const char *sandbox, const char *tenant, const Strv *names, json_t **ret,
                Error *err);

    /* As dynamic_secret_get(). */
    int (*value)(Vault *vault, const char *sandbox, SecretId id, json_t **ret, Error *err);
    void (*note_use)(const char *sandbox, SecretId id);

    /* As ssh_sign_for_gateway(). */
    int (*sign)(Vault *vault, const char *sandbox, SecretId id, const json_t *request, json_t **ret,
                Error *err);

    /* Appends a key, its certificate for `host`, and any CA between that and the one that guests trust. */
    int (*issue)(Vault *vault, const Host *host, Buf *pem, Error *err);
} SecretSource;

struct Vault {
    const SecretSource *source;
    MasterKey key;
    bool key_is_given; /* it comes from the operator's key file */
    KeyPair ca;
    KeyPair fleet_ca; /* only on a control server */
    FiberGroup fibers;
    Grants grants;
    LIST_HEAD(, CachedValue) cache;
    Cond changed; /* the state of a grant or a cached value has changed */
};
