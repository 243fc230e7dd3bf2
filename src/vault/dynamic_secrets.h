/* The values of secrets that come from a token endpoint, a file or a command. They are kept in memory alone.
 */
#pragma once

#include "vault/main.h"
#include "vault/secrets.h"

/* {"version", "value", "fresh_for"}. However many wait for one secret, it is fetched once. */
int values_get(Vault *vault, SecretId id, json_t **ret, Error *err);

/* For a secret that has been replaced or removed. */
void values_forget(Vault *vault, const Secret *secret);
void values_remove_source(const Secret *secret, const Secret *successor);

/* Until no refresh token could be lost by exiting. */
void values_drain(Vault *vault, usec_t deadline);
