/* Creating a sandbox on a node: admission, a spare from the pool if one fits, the row and the audit log. The
 * sandbox's owner does the rest, with sandbox_start(). */
#pragma once

#include "node/registry.h"

/* Takes over `spec`, and returns a reference to a sandbox that starts when the caller next yields. Wait for
 * it with sandbox_await_start(). If one was created with the spec's idempotency key already, that is returned
 * instead. Yields. */
int node_create(Node *node, SandboxSpec *spec, Sandbox **ret, Error *err);

/* Two of its refusals. */
int idempotency_key_is_taken(Error *err);
int sandbox_name_is_taken(const char *name, Error *err);
