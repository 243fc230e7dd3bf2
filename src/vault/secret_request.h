#pragma once

#include "vault/secrets.h"

/* Checks the body of a request to store a secret. No error quotes a value. `e2b` may be NULL. */
int secret_from_request(const char *name, json_t *request, json_t *e2b, Secret *secret, json_t *warnings,
                        Error *err);

/* Whether `value` can be sent to the secret's destinations. */
int secret_check_value(const Secret *secret, Str value, Error *err);

/* Gives an unbound secret its destinations, if `key` is the one that stored its value. */
int secret_bind(Secret *secret, json_t *to, const char *key, Error *err);

/* Gives a new secret its name and version, and the expiry that the request's "ttl" asks for. */
int secret_begin(const char *name, const json_t *request, Secret *secret, Error *err);
