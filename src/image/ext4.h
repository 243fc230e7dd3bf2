/* Makes ext4 filesystems in files, with mkfs.ext4: templates' images and sandboxes' disks. Nothing is
 * mounted. Each call waits for that program. Yields. */
#pragma once

#include "base/error.h"

/* A sandbox's writable disk: empty, sparse, and with as few blocks in use as can be. */
int ext4_make_disk(const char *path, uint64_t size, Error *err);

/* The same for a volume, whose top folder belongs to the uid `owner`. */
int ext4_make_volume(const char *path, uint64_t size, unsigned owner, Error *err);

/* An empty image, for a build to fill. */
int ext4_make_empty_image(const char *path, uint64_t size, Error *err);

/* A read-only image of `tree`. */
int ext4_make_image(const char *path, const char *tree, Error *err);
