/* Where the master key comes from, and how it is replaced. A crash at any step leaves every file readable,
 * since the old key is given up only when nothing needs it. */
#pragma once

#include "vault/encrypted_file.h"

/* `given` is the text of the operator's key file, with one key to a line. If that is empty the vault keeps
 * its own key, and makes one on first use. Whatever an older key still seals is sealed anew. */
int master_key_load(Str given, MasterKey *ret, Error *err);

/* For the vault's own key. */
int master_key_rotate(MasterKey *key, Error *err);
