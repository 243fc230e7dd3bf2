/* Taking over what an earlier server left: its rows, its folders and its jails.
 *
 * Nothing is deleted just because the database does not mention it, since the database may be missing, or
 * older than the folders. A folder is deleted only if it is marked as unfinished, or its row says "removed".
 * Any other folder or jail without a row is "unknown". It is left as it is, with its guest, until the right
 * database is back or the operator runs `airlock recover`. The same holds for a sandbox whose row cannot be
 * read, which is listed as failed. */
#pragma once

#include "node/registry.h"

/* Lists a sandbox for each row, with no owner yet. Yields. */
int adoption_load(Node *node, Error *err);

/* Lists one stored sandbox, with no owner yet, and takes over `spec`. The result is borrowed. */
Sandbox *adoption_register(Node *node, const char *id, SandboxSpec *spec, SandboxState state,
                           const char *reason);

/* Schedules their owners, deletes what was unfinished, and fills in the node's `unknown`. Yields. */
void adoption_begin(Node *node);

/* Waits for up to ten seconds, until no sandbox whose VMM is gone is listed as live. It does not wait for any
 * VMM to answer. Yields. */
void adoption_await_states(Node *node);

/* {"unknown": [ID], "unreadable": [ID]} */
json_t *adoption_list_problems(const Node *node);

/* Writes a row for each of those from its folder, and returns their descriptions. A folder without a copy of
 * its spec goes to `tenant`, with a policy that allows nothing. Yields. */
int adoption_recover(Node *node, const char *tenant, json_t **ret, Error *err);
