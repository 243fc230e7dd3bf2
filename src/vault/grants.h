/* Serving gateways. */
#pragma once

#include "vault/main.h"
#include "vault/secrets.h"

/* The server's calls. The context is the Vault. */
int grants_open(void *context, Message *request, Message *reply, Error *err);
int grants_change(void *context, Message *request, Message *reply, Error *err);

/* Returns when each gateway that has the secret has heard of its change, or has been cut off. */
void grants_announce(Vault *vault, SecretId id);
