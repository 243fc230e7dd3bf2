/* The options that describe a new sandbox, for every command that makes one. */
#pragma once

#include "cli/common/options.h"
#include "client/client.h"

#define SANDBOX_OPTIONS sandbox_options, policy_options, size_options
extern const Option sandbox_options[], policy_options[], size_options[], env_options[];

/* From those of policy_options that were given. */
int policy_from_options(const Args *args, json_t **ret, Error *err);

/* The body of a create request. */
int sandbox_request(const Args *args, json_t **ret, Error *err);

/* Consumes `request`, and shows the server's warnings. The caller frees the id. */
int sandbox_create(ApiClient *client, json_t *request, char **id, Error *err);

/* The server removes a leased sandbox when this connection closes, so even SIGKILL leaves nothing. This takes
 * the lease up again after each restart of the server, until it is cancelled. */
void sandbox_hold_lease(ApiClient *lease, const char *id);

/* Dropping the lease would do, but this way it is gone by the time we exit. */
void sandbox_discard(const char *id);
