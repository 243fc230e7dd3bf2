/* Loads and rotates the master key.
 *
 * A rotation stores the new key beside the old one, encrypts every file again, and only then discards the
 * old key. So a crash at any step leaves every file readable, and the next start finishes the job. */
#pragma once

#include "vault/encrypted_file.h"

/* `given` is the text of the operator's key file, with one key on each line. If it is empty, the vault
 * uses a key of its own, which it creates on first use. Files under an older key are encrypted again.
 * Yields. */
int master_key_load(Str given, MasterKey *ret, Error *err);

/* Only reads the keys in `given`, and with `with_own` those of the home's own file too, if it has one. */
int master_key_peek(Str given, bool with_own, MasterKey *ret, Error *err);

/* Replaces the vault's own key. It is not for a key that the operator supplies. Yields. */
int master_key_rotate(MasterKey *key, Error *err);
