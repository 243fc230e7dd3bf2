/* A node is all the sandboxes of one host. This module starts and stops one, and connects its sandboxes to
 * its accounts, its admission checks and its audit sealer. registry.h has the struct and finds sandboxes in
 * it, and create.h makes new ones. */
#pragma once

#include "node/audit_sealer.h"
#include "node/create.h"
#include "node/registry.h"

/* Opens the database, and lists the sandboxes in it. It needs no other host process. The Node must not move
 * afterwards. Yields. */
int node_open(Node *node, const Config *config, const VmmDriver *driver, Error *err);

/* Takes over what an earlier server left, and starts the background fibers. Yields. */
int node_adopt(Node *node, Error *err);

/* Cancels all operations and requests. Running sandboxes are left running. */
void node_stop(Node *node);

/* Stops it, waits for its fibers, and frees it. Yields. */
void node_close(Node *node);

/* Whether no sandbox is in memory, and nothing is being done to any. */
bool node_is_at_rest(const Node *node);

/* Deletes the temporary secrets among `names`, unless a sandbox still uses them. Yields. */
void node_release_secrets(Node *node, const char *tenant, const Strv *names);
