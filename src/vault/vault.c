#include "vault/vault.h"

int vault_begin_change(Vault *vault) {
    while (vault->writing)
        TRY(cond_wait(&vault->changed, NEVER));
    vault->writing = true;
    return 0;
}

int vault_end_change(Vault *vault, int result) {
    vault->writing = false;
    cond_broadcast(&vault->changed);
    return result;
}
