/* Whether there is room. Each refusal is ERR_QUOTA_EXCEEDED if the tenant has none, ERR_HOST_FULL or -ENOSPC
 * if the host has none, and ERR_LIMIT_REACHED if there never could be any.
 *
 * Those that yield do so first, to measure the tenant's templates and build cache. So their answer holds
 * until the caller next waits. */
#pragma once

#include "node/node.h"

/* For that many more sandboxes. Yields. */
int admission_check(Node *node, const SandboxSpec *spec, size_t count, Error *err);

/* For a sandbox to have a VMM again. The room is its until the operation ends. */
int admission_to_wake(Sandbox *sandbox, Error *err);

/* For a save or a template, whose size is not known beforehand. Yields. */
int admission_to_store(Node *node, const char *tenant, Error *err);

/* For the pool to keep its spares, and that many more of `size`. No sandbox is refused for their sake. */
bool admission_for_spares(const Node *node, const VmSize *size, size_t more);

/* Measures the tenant's templates and build cache, unless that was done within `max_age`. Yields. */
void admission_measure(Node *node, const char *tenant, usec_t max_age);

/* The bytes that are left of the tenant's disk quota, or UNLIMITED. */
uint64_t admission_disk_left(Node *node, const char *tenant);
