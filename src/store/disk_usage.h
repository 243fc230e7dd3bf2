/* Measures what takes up a home's disk space, for `airlock df` and for quotas. */
#pragma once

#include "base/json.h"

/* Gives a list of {"kind", "name", "bytes"}, with "tenant" and "sandbox" where they apply. A file with
 * several hard links is counted once, where it is first found, and so are shared blocks and objects.
 * `sandboxes` maps each sandbox's id to its tenant, and `removed_logs` comes from audit_sizes(). Yields. */
int disk_usage_report(const json_t *sandboxes, const json_t *removed_logs, json_t **ret, Error *err);

/* The bytes in the folder at `path`. `counted` is a JSON object used as a set of inodes: files in it are
 * skipped, and the others are added to it. It blocks. */
uint64_t disk_usage_of(const char *path, json_t *counted);

typedef struct {
    uint64_t templates, cache; /* an image that both link counts as a template */
} TenantDiskUsage;

/* Yields. */
int disk_usage_of_tenant(const char *tenant, TenantDiskUsage *ret);
