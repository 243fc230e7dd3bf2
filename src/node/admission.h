/* Checks of a request against the tenant's quota and the host's capacity.
 *
 * A refusal is ERR_QUOTA_EXCEEDED if the tenant has no room, ERR_HOST_FULL or -ENOSPC if the host has none,
 * and ERR_LIMIT_REACHED if the request could never fit. The checks that yield do so first, to measure the
 * tenant's templates and build cache, so their answer holds until the caller next yields. */
#pragma once

#include "node/registry.h"

/* The check of a tenant's quota alone. `logs` and `cache` are the parts of the disk that is `used` which no
 * removal of a sandbox would free. */
int quota_check(ResourceLimits quota, ResourceLimits used, uint64_t logs, uint64_t cache,
                ResourceLimits wanted, Error *err);

int quota_refuse_suspensions(Error *err);

typedef struct {
    ResourceLimits capacity; /* what may be promised in all */
    uint64_t total_memory, available_memory;
} HostRoom;

HostRoom admission_room(const Node *node);

/* For `count` more sandboxes like `spec`. Yields. */
int admission_check(Node *node, const SandboxSpec *spec, size_t count, Error *err);

/* For a sandbox to have a VMM again. The room is reserved until the present operation ends. */
int admission_to_wake(Sandbox *sandbox, Error *err);

/* For a new volume. Yields. */
int admission_for_volume(Node *node, const char *tenant, uint64_t size, Error *err);

/* For a save or a template, whose size is not known beforehand. Yields. */
int admission_to_store(Node *node, const char *tenant, Error *err);

/* Whether the host has room for the pool's spares, and for `more` of `size` besides. The other checks do not
 * count spares, so no sandbox is refused because of them. */
bool admission_for_spares(const Node *node, const VmSize *size, size_t more);

/* Measures the tenant's templates and build cache, unless that was done within `max_age`. Yields. */
void admission_measure(Node *node, const char *tenant, usec_t max_age);

/* The bytes that are left of the tenant's disk quota, or UNLIMITED. */
uint64_t admission_disk_left(Node *node, const char *tenant);
