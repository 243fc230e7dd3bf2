/* The snapshot that sandboxes of a template are restored from.
 *
 * It is built by the first that needs it, and cached under a key that is a digest of all it depends on: the
 * image, the size, the kernel, the VMM, the host's processor and the gateway's CA. So it is never stale, and
 * one that is missing is simply built again. */
#pragma once

#include "image/template.h"
#include "store/template_snapshots.h"
#include "vmm/vmm.h"

typedef struct {
    const VmmDriver *driver;
    const char *tenant;
    const Template *template;
    const Files *files; /* the template's */
    VmSize size;
} SnapshotSpec;

/* Opens the snapshot, after building it or waiting for the fiber that is doing so. Returns 1 if this call
 * built it. Yields. */
int template_snapshot_get(const SnapshotSpec *request, SnapshotKey *key, Files *ret, Error *err);

/* Deletes all the snapshots of a tenant's template, once those that are being built are done. Yields. */
void template_snapshots_discard(const char *tenant, const Template *template);

/* Whether a template that was saved from a sandbox can carry on with that sandbox's processes. If not, it is
 * booted from its disk. */
bool template_keeps_memory(const Template *template, const json_t *platform, VmSize size);
