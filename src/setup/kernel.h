/* The guest kernel: Debian's stock cloud kernel, and the few modules that the agent loads. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/home.h"

#define KERNEL_MODULES HOME_KERNEL_FOLDER "/modules"

int kernel_install(Error *err);

/* With all the modules that this release needs. */
bool kernel_is_installed(void);

/* Finds the ELF file inside an x86 vmlinuz. */
int kernel_unpack(Str vmlinuz, Buf *elf, Error *err);
