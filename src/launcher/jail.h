/* A jail is what one running sandbox occupies on the host: two uids and two cgroups (for its VMM and its
 * gateway), and a folder.
 *
 *     jails/slots/N -> ID        a link that claims the Nth pair of uids
 *     jails/VMM/ID/root/         the VMM's root folder, at the path that Firecracker's jailer expects
 *     jails/VMM/ID/gateway.sock  where the gateway listens
 *
 * All of these calls block. */
#pragma once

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

/* Fills in the names for `id`, and refuses an id that is not safe in a path. It changes nothing on the
 * host. */
int jail_name(const Launcher *launcher, const char *id, Jail *ret, Error *err);

/* Waits until no other request is working on this jail. */
int jail_lock(Jail *jail, Error *err);
void jail_unlock(Jail *jail);

int jail_create(Jail *jail, const VmmDriver *driver, Error *err);
int jail_find(Jail *jail, Error *err);

/* Kills its processes, and removes whatever parts of it exist. */
int jail_remove(Jail *jail, Error *err);

/* Hard-links the file behind `fd` into the jail's root. A file can be made writable there only if the
 * server owns it. */
int jail_add_file(const Jail *jail, VmFile name, int fd, bool writable, Error *err);

/* Returns a descriptor of the folder that holds the VMM's sockets. */
int jail_open_sockets(const Jail *jail, Error *err);
