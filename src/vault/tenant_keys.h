/* One random key for each tenant, which never leaves the vault. The keys for saved sandboxes and for
 * cookie jars are derived from it. INSTALLATION_KEY names one more, for the images of stock templates. */
#pragma once

#include "base/home.h"
#include "vault/encrypted_file.h"

#define TENANT_KEYS HOME_VAULT "/tenants"

/* Appends the 32-byte HMAC-SHA256 of `salt` under the tenant's key. With `may_create`, creates that key if
 * there is none, which yields. */
int tenant_key_derive(const MasterKey *master, const char *tenant, Str salt, bool may_create, Buf *out,
                      Error *err);

/* Appends the path of each tenant's key. */
int tenant_keys_list_files(Strv *paths, Error *err);
