/* What the commands that create a sandbox share: its options, the request that they become, and its lease.
 * The calls that talk to the server yield. */
#pragma once

#include "cli/common/args.h"
#include "client/client.h"
#include "workspace/send.h"

#define SANDBOX_OPTIONS sandbox_options, policy_options, size_options
extern const Option sandbox_options[], policy_options[], size_options[], env_options[];

/* The policy that the given policy_options describe. */
int policy_from_options(const Args *args, json_t **ret, Error *err);

/* The body of a create request. */
int sandbox_request(const Args *args, json_t **ret, Error *err);

/* As workspace_prepare(), for --workspace. Without that option, `*ret` is left alone. */
int workspace_from_options(const Args *args, json_t *request, WorkspaceUpload **ret, Error *err);

/* Sends the workspace, if there is one, and then the files of --copy. Consumes `*workspace`. */
int sandbox_fill(const Args *args, WorkspaceUpload **workspace, const char *id, Error *err);

/* Consumes `request`, and shows the server's warnings. The caller frees the id. */
int sandbox_create(ApiClient *client, json_t *request, char **id, Error *err);

/* The server removes a leased sandbox when this connection closes, so even SIGKILL leaves nothing behind.
 * This renews the lease after each restart of the server, until the fiber is cancelled. */
void sandbox_hold_lease(ApiClient *lease, const char *id);

/* Removes the sandbox. Closing the lease would too, but this way it is gone by the time we exit. */
void sandbox_discard(const char *id);
