/* Giving a guest its volumes. volume_commit.h stores them again.
 *
 * A guest never gets a volume itself, but a copy of its committed state; see store/volume_copies.h. So
 * whatever root does to a read-only one, or a replay of its journal, changes only that copy.
 *
 * Restored memory may have a filesystem mounted whose volume has moved on since. Its cached metadata and
 * dirty pages must not reach the volume, and the guest writes them as soon as it runs. So a VMM starts with
 * its drives empty, and all such writes fail. The guest is then asked to detach what it had, and each volume
 * goes into a drive that it has let go of. Files that are still open hold on to their old drive, which stays
 * empty.
 *
 * The one exception is a save that was made together with the very state that the volume still has. That
 * volume is in its drive from the start, and its open files keep working.
 *
 * All of these yield. */
#pragma once

#include "sandbox/sandbox.h"

/* The descriptors of a VMM's drives for volumes. */
typedef struct {
    int of[GUEST_VOLUME_DRIVES];
} VolumeDrives;

#define VOLUME_DRIVES_CLOSED ((VolumeDrives){{[0 ... GUEST_VOLUME_DRIVES - 1] = -1}})
void volume_drives_close(VolumeDrives *drives);
#define _volume_drives_ _cleanup_(volume_drives_close)

/* For a VMM that is about to restore the sandbox: fetches its volumes, and makes its drives if its platform
 * has any. `manifest` is that of the save that it resumes, or NULL. */
int volumes_prepare(Sandbox *sandbox, const json_t *manifest, VolumeDrives *ret, Error *err);

/* For a restored guest that has not run yet: tells it which drives are empty now, if its VMM would not fail a
 * read from them. Otherwise a stale mount could take an unfilled page for a file's content. */
int volumes_announce_empty_drives(const Sandbox *sandbox, Error *err);

/* Has a running guest detach what is stale, and mount what it lacks. It may be cut short, and repeated. The
 * outcome is also left in the sandbox's `mounts`. */
int volumes_mount(Sandbox *sandbox);

/* Both steps, for a spare that has just been given its spec. */
int volumes_mount_on_spare(Sandbox *sandbox, Error *err);
