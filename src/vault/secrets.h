/* The stored secrets: one encrypted file for each, in a folder for each tenant. Storing and removing
 * need vault_lock(). Whatever uses the files may yield. */
#pragma once

#include "base/home.h"
#include "vault/encrypted_file.h"

/* The time of each one's last use. */
#define SECRET_USES HOME_VAULT "/used"

/* The key of a secret's annotations: an object that the API which stored the secret keeps with it. The
 * vault reads only its "key", the id of the API key that was used. The name is part of the stored format. */
#define SECRET_ANNOTATIONS "e2b"

/* Owns neither string. */
typedef struct {
    const char *tenant, *name;
} SecretId;

/* `public` has "name", "to", "updated" and a random "version". It may have "for", "keep", "expires",
 * "tls", annotations, and one of "source", "profile" and "oauth". An SSH key has its "public_key" in base64,
 * and "host_keys", which are its pins (secret/known_hosts.h).
 *
 * `private` is what is encrypted:
 *   a static secret      its value
 *   an SSH key           the private key, with no passphrase
 *   OAuth                JSON with "client_secret" and "refresh_token"
 *   a profile            JSON with "cookies"
 *   a file or a command  nothing */
typedef struct {
    json_t *public;
    Buf private;
} Secret;

void secret_free(Secret *secret);
#define _secret_ _cleanup_(secret_free)

/* Whether `private` is its value. Otherwise see dynamic_secrets.h. */
bool secret_is_static(const Secret *secret);
bool secret_is_profile(const Secret *secret);
bool secret_is_ssh_key(const Secret *secret);

/* Whether it has no destinations yet, which only a secret with annotations may. No gateway is sent it
 * until secret_bind() gives it some. */
bool secret_is_unbound(const Secret *secret);

int secret_store(const MasterKey *key, SecretId id, const Secret *secret, Error *err);

/* Fails with -ENOENT if there is none. The caller frees `*ret`. */
int secret_load(const MasterKey *key, SecretId id, Secret *ret, Error *err);
int secret_remove(SecretId id, Error *err);

/* Sets the time of its last use to now. */
void secret_note_use(SecretId id);

/* Returns the secret as the API shows it, which is never with its value. The caller owns the result. */
json_t *secret_describe(SecretId id, const Secret *secret);

/* Describes the tenant's next secrets by name, as many as fit in one message. */
int secrets_describe_page(const MasterKey *key, SecretId after, json_t **ret, Error *err);

/* Appends the paths of every tenant's secrets. */
int secrets_list_files(Strv *ret, Error *err);
