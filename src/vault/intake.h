#pragma once

#include "vault/secrets.h"

/* Checks the body of a request to store a secret. No error quotes a value. */
int secret_from_request(const char *name, json_t *request, Secret *secret, json_t *warnings, Error *err);

/* Whether `value` can be sent to the secret's destinations. */
int secret_check_value(const Secret *secret, Str value, Error *err);
