/* Taking a snapshot (store/snapshot.h) of a live guest. It is the first step of every save and of a fork, and
 * is only for operations. */
#pragma once

#include "sandbox/volume_commit.h"

typedef enum {
    CAPTURE_FLUSHES = 1 << 0,      /* the guest syncs first, so that its disk alone has all its files */
    CAPTURE_STAYS_FROZEN = 1 << 1, /* the guest is not let run again */
} CaptureFlags;

/* Replaces the sandbox's last snapshot. `pause` gets how long the guest was kept from running. Even on
 * failure, a guest that was running runs on, unless it is to stay frozen. The volumes that it writes to are
 * cloned in the same pause, and the caller finishes their commit. Yields. */
int capture_take(Sandbox *sandbox, CaptureFlags flags, VolumeCommit *volumes, usec_t *pause, Error *err);
