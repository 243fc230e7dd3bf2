/* Sandboxes' cookies: the key that they are stored under, and the profiles that are made of them. */
#pragma once

#include "vault/main.h"
#include "vault/secrets.h"

/* Appends the key of the tenant's jars. */
int jar_key_derive(Vault *vault, const char *tenant, Buf *out, Error *err);

/* `request` has the "secrets" that the sandbox has been given, and perhaps a "ttl". */
int profile_from_jar(Vault *vault, SecretId id, const json_t *request, int file, Secret *profile, Error *err);
