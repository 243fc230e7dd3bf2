/* The server's calls to the launcher, the vault and the dialer. A connection is made when it is needed, so
 * any of those processes may restart at any time. Every call yields. */
#pragma once

#include "protocol/rpc.h"

/* The arguments are those of rpc_call(). */
int launcher_call(const char *name, Message *request, Message *reply, Error *err);
int vault_call(const char *name, Message *request, Message *reply, Error *err);
int dialer_call(const char *name, Message *request, Message *reply, Error *err);

/* A call about one of a tenant's secrets. It consumes `more`, which holds further members of the request.
 * `name`, `more` and `ret` may be NULL. */
int vault_ask(const char *method, const char *tenant, const char *name, json_t *more, json_t **ret,
              Error *err);

void host_calls_close(void);
