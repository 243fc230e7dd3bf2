/* One sandbox's secrets, and the setting of them on its requests. */
#pragma once

#include "base/json.h"
#include "http/head.h"
#include "policy/secret.h"

typedef struct {
    char name[SECRET_MAX_NAME + 1];
    Destination destination;
    char *header, *value; /* `value` is NULL while the vault is away */
} Credential;

typedef struct {
    Credential *items; /* most specific first */
    size_t count;
} Credentials;

/* From the vault's [{"name", "to", "value"}]. */
int credentials_load(Credentials *credentials, const json_t *secrets, Error *err);

/* Keeps the destinations, so that requests to them are refused rather than sent bare. */
void credentials_forget_values(Credentials *credentials);
void credentials_free(Credentials *credentials);

bool credentials_cover(const Credentials *credentials, const Host *host, uint16_t port);

/* For a request that is about to go over verified TLS to `host`. Replaces what the guest put in each
 * credential's place, and lists the secrets used in `names`. The head borrows from `credentials`, so it
 * must be written out before the caller next waits. */
int credentials_apply(const Credentials *credentials, const Host *host, uint16_t port, HttpHead *request,
                      Buf *names, Error *err);
