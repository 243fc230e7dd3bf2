/* The stored secrets: one sealed file each, in a folder for each tenant. */
#pragma once

#include "vault/encrypted_file.h"

typedef struct {
    const char *tenant, *name;
} SecretId;

/* `public` has "name", "to", "updated", a random "version", and perhaps "for", "keep", "expires", and
 * "source", "profile" or "oauth". `private` is the value; for OAuth, JSON with "client_secret" and
 * "refresh_token"; for a profile, JSON with "cookies"; for a source, nothing. */
typedef struct {
    json_t *public;
    Buf private;
} Secret;

void secret_free(Secret *secret);
#define _secret_ _cleanup_(secret_free)

/* Whether `private` is its value. */
bool secret_is_fixed(const Secret *secret);
bool secret_is_profile(const Secret *secret);

/* One that came through E2B's API has that API's notes as "e2b", and may have no destinations yet. */
bool secret_is_unbound(const Secret *secret);

int secret_store(const MasterKey *key, SecretId id, const Secret *secret, Error *err);
int secret_load(const MasterKey *key, SecretId id, Secret *ret, Error *err);
int secret_remove(SecretId id, Error *err);

void secret_note_use(SecretId id);

/* As the API shows them, which is never with a value. */
json_t *secret_describe(SecretId id, const Secret *secret);

/* The next few after that name, so that the answer fits one message. */
int secrets_describe_some(const MasterKey *key, SecretId after, json_t **ret, Error *err);

/* Those of all tenants. */
int secrets_list_files(Strv *ret, Error *err);
