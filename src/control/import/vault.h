/* Makes the files of the fleet's vault from those of the home's, which it leaves as they are. */
#pragma once

#include "vault/encrypted_file.h"

/* Gives an object that maps each path to its content. Fails, and names them, if secrets come from the host.
 * Yields. */
int vault_reencrypt(const MasterKey *from, const MasterKey *to, json_t **ret, Error *err);
