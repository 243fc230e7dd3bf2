/* Making a template's snapshot, once for each size and platform. */
#pragma once

#include "image/template.h"
#include "node/node.h"
#include "store/snapshots.h"

typedef struct {
    const Node *node;
    const char *tenant;
    const Template *template;
    const Files *files; /* the template's */
    VmSize size;
} SnapshotRequest;

/* Opens the snapshot, after building it or waiting for whoever is. Returns 1 if this call built it. */
int template_snapshot_open(const SnapshotRequest *warming, SnapshotKey *key, Files *ret, Error *err);

/* All the snapshots of a tenant's template, once those that are being built are done. */
void template_snapshots_discard(const char *tenant, const Template *template);

/* Whether a template that was saved from a sandbox can carry on with that sandbox's processes. If not, it is
 * booted from its disk. */
bool template_keeps_memory(const Template *template, const json_t *platform, VmSize size);
