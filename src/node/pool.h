/* The pool of spares: sandboxes that are started ahead of time, so that a create only has to take one.
 *
 * A spare is a guest that has been restored and given its random seed, and has run nothing of any user's. It
 * is for one tenant, since it shares pages with that tenant's other guests. It has no owner and no row, and
 * its folder is marked as unfinished, so the next server removes it if this one dies. Its gateway has no
 * policy, and so lets nothing out. No sandbox ever returns to the pool. */
#pragma once

#include "node/registry.h"

/* The body of the fiber that keeps as many as config.yaml or recent creates ask for, and the host has room
 * for. The argument is the Node. */
void pool_keep(void *node);

/* Takes out a spare that matches `spec`, and returns the pool's reference to it, or NULL. */
Sandbox *pool_take(Node *node, const SandboxSpec *spec);

/* An array of {"template", "tenant", "ready"}. */
json_t *pool_describe(const Node *node);
