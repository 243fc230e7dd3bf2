/* The loop device of the work filesystem's image. All calls block. */
#pragma once

#include "base/error.h"

typedef struct {
    int fd; /* read-only */
    char path[32];
} LoopDevice;

/* Fails if this host has no loop devices. */
int loop_check(Error *err);

/* Opens the device that `image` is attached to, and attaches it first if there is none. The kernel detaches
 * it once nothing has it open or mounted. A file is never attached twice, since two mounts that know nothing
 * of each other would destroy it. */
int loop_open(const char *image, LoopDevice *ret, Error *err);
