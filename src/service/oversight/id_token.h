/* Reads an OpenID Connect ID token, and finds what its holder may do. Nothing here does I/O. */
#pragma once

#include "config/config.h"

/* Gives the claims of a token that has come straight from the provider's token endpoint. TLS has then shown
 * who made it, so its signature is not checked (OpenID Connect Core §3.1.3.7). */
int id_token_read(Str token, const char *issuer, const char *client_id, const char *nonce, usec_t now,
                  json_t **ret, Error *err);

/* The name by which records call that person. Borrowed. */
const char *claims_person(const json_t *claims);

/* The first of the configured groups that the person is in. With `tenant`, only that tenant's count. */
const SsoGroup *claims_find_group(const SsoConfig *config, const json_t *claims, const char *tenant);
