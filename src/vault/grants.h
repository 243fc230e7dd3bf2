/* Serves each sandbox's gateway over its grant: sends it its secrets whenever they change, and answers its
 * calls for certificates, for SSH signatures and for the values of dynamic secrets. */
#pragma once

#include "vault/secrets.h"
#include "vault/vault.h"

/* The server's call "grant", which passes the socket and the names of the secrets. `context` is the Vault. */
int grants_open(void *context, Message *request, Message *reply, Error *err);

/* The server's call "grant.change", which replaces the names. Returns once the gateway has the new
 * secrets. Yields. */
int grants_change(void *context, Message *request, Message *reply, Error *err);

/* Sends a changed secret to each gateway that has it, and returns when all have taken it or been
 * disconnected. An empty `id` stands for every secret. Yields. */
void grants_announce(Vault *vault, SecretId id);
