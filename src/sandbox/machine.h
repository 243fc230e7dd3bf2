/* A VMM in its jail, and the channel to its guest. */
#pragma once

#include "guest_client/call.h"
#include "store/folder.h"

enum {
    MACHINE_ID_LENGTH = 12
};

typedef struct {
    char id[MACHINE_ID_LENGTH + 1];
    const VmmDriver *driver;
    Vm vm;
    int console;
    Channel channel;
} Machine;

/* With no `id`, a new one. The Machine must not move. */
void machine_init(Machine *machine, const char *id, const VmmDriver *driver, VmSize size);

/* For one that only boots a disk into a draft. Its id says so, which lets the next server remove its jail. */
void machine_init_for_boot(Machine *machine, const VmmDriver *driver, VmSize size);
bool machine_is_for_boot(const char *id);

/* Starts the VMM, with `files` by VmFile; the driver then boots or restores it. */
int machine_launch(Machine *machine, bool cold, const int files[VM_FILE_COUNT], Error *err);

/* Takes over a VMM that an earlier server launched. -ESRCH if it has gone. */
int machine_adopt(Machine *machine, Error *err);

/* If the VMM has exited, or is about to, replaces the error with its last words. Returns `code`. */
int machine_explain(const Machine *machine, int code, Error *err);

int machine_view(const Machine *machine, VmProcFiles *ret, Error *err);
void vm_view_close(VmProcFiles *view);

/* Makes `image` the folder's PART_IMAGE, whoever owns it. */
int link_image(const Folder *folder, int image, Error *err);

/* Ends the jail's processes and removes it, even if the caller has been cancelled. */
int jail_dismantle(const char *id, Error *err);

/* Lets go of it, and leaves it running. */
void machine_release(Machine *machine);
void machine_free(Machine *machine);
