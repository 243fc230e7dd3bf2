/* What a guest boots: Debian's stock cloud kernel, and an initramfs that holds the guest init and the few
 * modules that it loads. These calls block, and work in the home that is the working folder. */
#pragma once

#include "base/error.h"
#include "base/home.h"

int kernel_install(Error *err);

/* With all the modules that this release needs. */
bool kernel_is_installed(void);

/* Packs the kernel's modules with airlock-guest, which is beside this program. Returns 1 if that changed the
 * initramfs, or 0 if it was up to date. */
int initrd_install(Error *err);
