/* The vault holds the master key, the secrets and the CA's key.
 *
 * The server stores and lists secrets here, and can read none back. For each sandbox it passes in one end
 * of a socket with the names of that sandbox's secrets: a grant. Whoever holds the other end is sent those
 * secrets, and may ask for certificates. The grant lasts as long as the socket, so there is no table of
 * sandboxes to go stale.
 *
 * The vault has no network and runs nothing. For a token endpoint, a file or a command it sends an errand to
 * the launcher. */
#pragma once

#include "protocol/grant.h"
#include "vault/ca.h"

typedef struct {
    MasterKey key;
    bool key_is_given; /* by the operator */
    Authority authority;
    FiberGroup fibers;
    Grants grants;
    LIST_HEAD(, Value) values;
    bool writing;
    Cond changed;
} Vault;

int vault_main(Error *err);

/* Files are written on another thread, so changes take turns. */
int vault_begin_change(Vault *vault);
int vault_end_change(Vault *vault, int result);
