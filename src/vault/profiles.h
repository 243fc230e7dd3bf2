/* Saves a sandbox's cookie jar as a profile: a secret that signs other sandboxes in to the same sites.
 * Both functions take the vault's lock, and yield. */
#pragma once

#include "vault/secrets.h"
#include "vault/vault.h"

/* Appends the key that encrypts the cookie jars of the tenant's sandboxes. */
int jar_key_derive(Vault *vault, const char *tenant, Buf *out, Error *err);

/* Builds the profile from the jar in `file`, but does not store it. `request` has the sandbox's "secrets",
 * and may have a "ttl". */
int profile_from_jar(Vault *vault, SecretId id, const json_t *request, int file, Secret *profile, Error *err);
