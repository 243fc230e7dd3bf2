/* How the service gets from a caller and an id to a sandbox of the local node, and from that back to plain
 * values. Private to this folder. */
#pragma once

#include "service/backend.h"
#include "service/local/instance.h"

static inline Node *caller_node(const Caller *caller) {
    return &caller->service->node;
}

bool caller_sees_sandbox(const Caller *caller, const Sandbox *sandbox);

/* Checks that the caller has one of `roles` and sees the sandbox. `*ret` gets a reference, which the caller
 * must drop even after a failure. The first does not yield; the second waits until the sandbox has started.
 */
int lookup_sandbox(const Caller *caller, Role roles, const char *id, Sandbox **ret, Error *err);
int lookup_started_sandbox(const Caller *caller, Role roles, const char *id, Sandbox **ret, Error *err);

SandboxInfo sandbox_info_of(const Sandbox *sandbox);

/* Borrowed, and NULL if it has none. */
json_t *sandbox_annotations(const Sandbox *sandbox);

/* Does nothing if `members` is NULL. Yields. */
int sandbox_annotate(Sandbox *sandbox, json_t *members, Error *err);
