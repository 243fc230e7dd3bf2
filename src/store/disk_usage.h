/* Where a home's disk space has gone. */
#pragma once

#include "base/json.h"

/* Makes a list of {"kind", "name", "bytes"}, with "tenant" and "sandbox" where they apply. A file with
 * several links counts once, for the first that holds it. `sandboxes` maps the id of each to its tenant, and
 * `removed_logs` is from audit_sizes(). Yields. */
int disk_usage_report(const json_t *sandboxes, const json_t *removed_logs, json_t **ret, Error *err);

/* What lies at `path`, less the files that are in `counted`: a JSON object, to which it adds them. It blocks.
 */
uint64_t disk_usage_of(const char *path, json_t *counted);

typedef struct {
    uint64_t templates, cache; /* an image that both have is the template's */
} TenantDiskUsage;

/* Yields. */
int disk_usage_of_tenant(const char *tenant, TenantDiskUsage *ret);
