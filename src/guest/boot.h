/* The first steps of a guest, before it serves any request. */
#pragma once

#include "base/error.h"

/* From the initramfs to a running system: loads the modules, lays the writable disk over the template's
 * image, moves into it, and brings up the network. */
int boot(Error *err);

/* A path to the filesystem of the writable disk, which the root hides. */
const char *writable_disk_path(void);

/* A path to the template's image as it is, without the disk over it. NULL in a build. */
const char *image_path(void);

/* Devices appear some time after their driver loads. Returns an open descriptor. */
int open_device(const char *path, int flags, Error *err);
