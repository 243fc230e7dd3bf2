/* Sandboxes that are kept ready.
 *
 * A spare is a guest that has been restored and seeded, and has run nothing of any user's. It is for one
 * tenant, whose guests' pages it shares. It has no owner and no row, and its folder is marked as unfinished,
 * so the next server removes it if this one dies. Its gateway has no policy, and so accepts nothing. A spare
 * leaves the pool once, and nothing ever enters it but a fresh restore. */
#pragma once

#include "config/config.h"
#include "sandbox/sandbox.h"

/* A fiber's whole life, which takes the Fleet: keeps as many as config.yaml asks for and the host has room
 * for. */
void pool_keep(void *node);

/* One that is what `spec` would start as, or NULL. */
Sandbox *pool_take(Node *node, const SandboxSpec *spec);

size_t pool_count(const Node *node, const PoolConfig *pool);
