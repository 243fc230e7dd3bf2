/* The kernel's modules. They come in the initramfs and stay in the guest's memory, compressed. So they always
 * match the running kernel, whatever the image is and whichever host restores the guest. They are part of a
 * template's snapshot, which sandboxes share, and nothing reads them until one is needed. */
#pragma once

#include "base/error.h"

/* While the initramfs is the root: loads the modules that guest init itself needs. */
int modules_load_for_boot(Error *err);

/* In the final root: has the kernel load any other module when it is first used. */
void modules_enable(void);

/* Shows them at /lib/modules, for the image's own modprobe. This adds folders to the root. */
void modules_mount(void);

/* The program that the kernel runs for that. The image may have no modprobe. */
int modprobe_main(char **argv);
