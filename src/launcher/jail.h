/* A jail is what one running sandbox occupies on the host: two uids and two cgroups (for its VMM and its
 * gateway), and a folder.
 *
 *     jails/slots/N -> ID        a link that claims the Nth pair of uids
 *     jails/VMM/ID/root/         the VMM's root folder, at the path that Firecracker's jailer expects
 *     jails/VMM/ID/gateway.sock  where the gateway listens
 *
 * All of these calls block. */
#pragma once

#include "base/clock.h"
#include "base/strv.h"
#include "launcher/cgroup.h"
#include "launcher/context.h"
#include "vmm/vmm.h"

typedef struct {
    const Launcher *launcher;
    char id[33];
    int lock;
    Cgroup vmm_cgroup, gateway_cgroup;

    /* These are set by jail_create() and jail_find(). */
    uid_t vmm_uid, gateway_uid;
    char folder[96], root[128];
} Jail;

int jails_prepare(Error *err);
int jails_list(Strv *ret);

/* Returns a pidfd of one of the VMMs of the home with those uids, or -ESRCH if none runs. */
int jails_open_any_vmm(uid_t uids);

/* Fills in the names for `id`, and refuses an id that is not safe in a path. It changes nothing on the
 * host. */
int jail_name(const Launcher *launcher, const char *id, Jail *ret, Error *err);

/* Waits until no other request is working on this jail. */
int jail_lock(Jail *jail, Error *err);
void jail_unlock(Jail *jail);

int jail_create(Jail *jail, const VmmDriver *driver, Error *err);
int jail_find(Jail *jail, Error *err);

/* Kills its VMM and its gateway, so that they exit side by side. Returns how long the VMM took to exit, or 0
 * if there was none. */
usec_t jail_kill(const Jail *jail);

/* Kills its processes, and removes whatever parts of it exist. */
int jail_remove(Jail *jail, Error *err);

typedef struct {
    VmFile name;
    int fd;
    bool is_writable; /* allowed only if the server owns it */
} JailFile;

/* Moves the caller into a new mount namespace, and bind-mounts the files into the jail's root there. They may
 * be on any filesystem. Each must have a name now, and may be renamed or unlinked afterwards. */
int jail_mount_files(const Jail *jail, const JailFile *files, size_t count, Error *err);

/* Returns a descriptor of the folder that holds the VMM's sockets. */
int jail_open_sockets(const Jail *jail, Error *err);
