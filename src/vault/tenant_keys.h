/* Each tenant's key for its saved sandboxes. It never leaves the vault: the server gets one derived from it
 * for each save. */
#pragma once

#include "base/home.h"
#include "vault/encrypted_file.h"

#define TENANT_KEYS HOME_VAULT "/tenants"

/* Appends 32 bytes. With `may_create`, makes the tenant's key if there is none. */
int tenant_key_derive(const MasterKey *master, const char *tenant, Str salt, bool may_create, Buf *out,
                      Error *err);

/* Adds to `paths`. */
int tenant_keys_list_files(Strv *paths, Error *err);
