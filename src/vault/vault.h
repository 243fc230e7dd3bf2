/* The vault holds the master key, the secrets and the key of the gateways' CA. This header has the state
 * that its modules share.
 *
 * The server can store and list secrets, but cannot read a value back. For each sandbox it passes in a
 * grant: one end of a socket, with the names of that sandbox's secrets. The gateway that holds the other
 * end is sent those secrets, and may ask for certificates. A grant lasts as long as its socket, so there
 * is no table of sandboxes that could go stale.
 *
 * The vault has no network, and runs no programs. It asks the launcher to call a token endpoint, read a
 * file or run a command. */
#pragma once

#include "protocol/grant.h"
#include "vault/ca.h"

typedef struct {
    MasterKey key;
    bool key_is_given; /* it comes from the operator's key file */
    KeyPair ca;
    FiberGroup fibers;
    Grants grants;
    LIST_HEAD(, CachedValue) cache;
    Lock files;   /* held while changing the vault's files, since writing one yields */
    Cond changed; /* the state of a grant or a cached value has changed */
} Vault;
