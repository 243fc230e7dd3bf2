/* Checks a request to store a secret, and builds the Secret. Nothing here stores anything, and
 * no error message quotes a value. */
#pragma once

#include "vault/secrets.h"

/* Fills in `secret`, which the caller frees even on failure, and appends to `warnings`. `annotations` may
 * be NULL. For an SSH key, it yields. */
int secret_from_request(const char *name, json_t *request, json_t *annotations, Secret *secret,
                        json_t *warnings, Error *err);

/* Whether `value` can be sent to the secret's destinations. */
int secret_check_value(const Secret *secret, Str value, Error *err);

/* Gives an unbound secret its destinations. `key` must be the id of the API key that stored it. */
int secret_bind(Secret *secret, json_t *to, const char *key, Error *err);

/* Gives a new secret its name and version, and the expiry that the request's "ttl" asks for. */
int secret_init(const char *name, const json_t *request, Secret *secret, Error *err);
