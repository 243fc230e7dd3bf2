/* A handle on one VMM in its jail, and the channel to its guest. The launcher starts and ends the processes,
 * which outlive the server. A Machine owns only descriptors. Every call that takes an Error yields. */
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
    bool has_volume_drives; /* these two are for machine_launch(), as in VmLaunch */
    uint64_t largest_volume;
    int console;
    Channel channel;
} Machine;

/* If `id` is NULL, it gets a random one. The Machine must not move afterwards. */
void machine_init(Machine *machine, const char *id, const VmmDriver *driver, VmSize size);

/* For a cold boot. The id marks it as one, so that the next server knows that it may remove the jail. */
void machine_init_for_boot(Machine *machine, const VmmDriver *driver, VmSize size);
bool machine_is_for_boot(const char *id);

/* Starts the VMM, with `files` indexed by VmFile. The caller then has the driver boot or restore it. */
int machine_launch(Machine *machine, bool cold, const int files[VM_FILE_COUNT], Error *err);

/* Takes over a VMM that an earlier server launched. -ESRCH if it has exited. */
int machine_adopt(Machine *machine, Error *err);

/* If the VMM has exited, or does so in a moment, replaces the error with the cause that its console shows and
 * returns -EIO. Otherwise returns `code`. */
int machine_explain(const Machine *machine, int code, Error *err);

/* Opens the files in /proc through which the VMM's memory can be read. */
int machine_view(const Machine *machine, VmProcFiles *ret, Error *err);
void vm_view_close(VmProcFiles *view);

/* Links `image` as the folder's PART_IMAGE. If the file is root's, the launcher makes the link. */
int link_image(const Folder *folder, int image, Error *err);

/* Ends the jail's gateway, so that nothing more leaves the guest. */
int machine_stop_gateway(const char *id, Error *err);

/* Ends the jail's processes and removes it, even if the caller has been cancelled. */
int machine_remove_jail(const char *id, Error *err);

/* Closes the descriptors, and leaves the VMM running. The second also frees the channel, and yields. */
void machine_release(Machine *machine);
void machine_free(Machine *machine);
