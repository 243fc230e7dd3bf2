/* Mounting, freezing and detaching the filesystems on the drives for volumes. The host decides what is on
 * each drive; see sandbox/volumes.h. */
#pragma once

#include "guest/worker.h"

/* At boot: remembers the device if its size marks it as one of those drives, and returns whether it does. */
bool volume_drive_note(const char *device, uint64_t size);

/* Whether that is the number of such a drive. */
bool volume_drive_is_known(dev_t number);

/* Opens a mount of the filesystem that is on a request's DRIVE. */
int volume_open_root(Str fields, Error *err);

extern const Worker volumes_detach_worker, volume_mount_worker, volume_freeze_worker;

/* Makes a folder and those above it. Each gets its parent's owner, so that a mount at ~/.cache/pip leaves
 * ~/.cache to the user. */
int make_mount_point(const char *path);
