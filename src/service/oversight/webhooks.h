/* A tenant's webhooks. See service/service.h for the rules that all calls follow. A "description" is what
 * docs/openapi.yaml calls a Webhook. */
#pragma once

#include "service/caller.h"

/* `request` is as the body of POST /v1/webhooks. The description has the signing "secret", this once. */
int service_add_webhook(const Caller *caller, json_t *request, json_t **description, Error *err);
int service_list_webhooks(const Caller *caller, json_t **descriptions, Error *err);
int service_remove_webhook(const Caller *caller, const char *name, Error *err);

/* Sends one message now, and fails unless the receiver takes it. */
int service_test_webhook(const Caller *caller, const char *name, Error *err);
