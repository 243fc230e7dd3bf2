/* Pausing guests while the host's disk is full.
 *
 * A guest's disk is a sparse file, so a write to it can fail for want of room on the host. The guest's kernel
 * would drop that write, and make its filesystem read-only. So one fiber watches the free space, the more
 * often the less there is, and pauses every guest before it runs out. It tells the VMMs itself, since an
 * owner may be busy for minutes, and a pause is harmless at any moment. Each owner then brings the sandbox's
 * state into line, and lets the guest run on when there is room again. */
#pragma once

#include "sandbox/sandbox.h"

/* A fiber's whole life, which takes the Fleet. */
void disk_guard(void *node);

/* A chore: the owner's part. */
usec_t disk_guard_due(const Sandbox *sandbox);
int disk_guard_step(Sandbox *sandbox, void *unused, Error *err);

/* For a request that needs such a guest to run: waits a moment, and fails if the disk is still full. */
int disk_guard_await_room(Node *node, Error *err);
