/* What a guest boots: Debian's stock cloud kernel, and an initramfs that holds the guest init and the
 * kernel's modules. These calls block, and work in the home that is the working folder. */
#pragma once

#include "base/error.h"
#include "base/home.h"

int kernel_install(Error *err);

/* With its modules, which release 0.1.0 did not keep. */
bool kernel_is_installed(void);

/* Packs the kernel's modules with airlock-guest, which is beside this program. Returns 1 if that changed the
 * initramfs, or 0 if it was up to date. */
int initrd_install(Error *err);
