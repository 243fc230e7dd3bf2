/* Programs in the guest: the image's, and those that are guest init under another name. */
#pragma once

#include "base/error.h"

/* What stays of the initramfs. It is below /dev so that no image has to be changed for it. */
#define OWN_FOLDER "/dev/airlock"
#define OWN_PROGRAMS OWN_FOLDER "/bin"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* While the initramfs is the root: links guest init under each of its names, and returns a mount of the
 * folder that has them, which is not attached anywhere yet. */
int own_folder_prepare(Error *err);

/* The path of the image's program of that name in SYSTEM_PATH, or NULL. The caller frees it. */
char *image_program_find(const char *name);
bool image_has_program(const char *name);
