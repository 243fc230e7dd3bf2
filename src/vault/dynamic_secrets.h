/* Fetches and caches the values of dynamic secrets: those that come from a token endpoint, a file or a
 * command. The values are kept only in memory. */
#pragma once

#include "vault/secrets.h"
#include "vault/vault.h"

/* Returns {"version", "value", "fresh_for", "valid_for"}, which the caller owns. Concurrent callers share one
 * fetch. Yields. */
int dynamic_secret_get(Vault *vault, SecretId id, json_t **ret, Error *err);

/* Drops the cached value of a secret that has been replaced or removed. */
void dynamic_secret_forget(Vault *vault, const Secret *secret);

/* Has the launcher delete the secret's source, unless `successor` uses the same one. Yields. */
void dynamic_secret_remove_source(const Secret *secret, const Secret *successor);

/* Waits until the vault can exit without losing a refresh token. Yields. */
void dynamic_secrets_drain(Vault *vault, usec_t deadline);
