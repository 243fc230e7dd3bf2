/* The server's calls to the other roles. Links are made when needed, so a role may restart at any time. */
#pragma once

#include "protocol/rpc.h"

/* Each is as rpc_call(). */
int launcher_call(const char *name, Message *request, Message *reply, Error *err);
int vault_call(const char *name, Message *request, Message *reply, Error *err);
int dialer_call(const char *name, Message *request, Message *reply, Error *err);

void host_calls_close(void);

/* About a tenant's secret. Consumes `more`, which may be NULL, as may `ret`. */
int vault_ask(const char *method, const char *tenant, const char *name, json_t *more, json_t **ret,
              Error *err);
