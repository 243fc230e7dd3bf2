/* Cold boots. One never becomes a sandbox itself: it ends in a snapshot, so that every sandbox is a restore.
 */
#pragma once

#include "store/folder.h"
#include "vmm/vmm.h"

typedef struct {
    const VmmDriver *driver;
    VmSize size;
    int image;
    const char *user;
} Boot;

/* Boots the draft's PART_DISK, and adds its PART_MEMORY and PART_STATE. */
int boot_into(const Boot *boot, const Folder *draft, Error *err);
