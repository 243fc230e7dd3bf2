#pragma once

#include "base/error.h"

/* Packs the kernel's modules and the agent, which lies beside this program. Returns 1 if that changed the
 * initramfs, or 0 if it was up to date. */
int initrd_install(Error *err);
