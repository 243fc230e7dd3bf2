/* What one sandbox takes on the host: a pair of uids, two cgroups, and a folder.
 *
 *     jails/slots/N -> ID        claims the Nth pair of uids
 *     jails/VMM/ID/root/         all that the VMM sees; the path is the one Firecracker's jailer uses
 *     jails/VMM/ID/gateway.sock
 */
#pragma once

#include "base/strv.h"
#include "launcher/cgroup.h"
#include "launcher/launcher.h"
#include "vmm/vmm.h"

typedef struct {
    const Launcher *launcher;
    char id[33];
    int lock;
    Cgroup vmm_cgroup, gateway_cgroup;

    /* Set once it has been created or found. */
    uid_t vmm_uid, gateway_uid;
    char folder[96], root[128];
} Jail;

int jails_prepare(Error *err);
int jails_list(Strv *ret);

/* Refuses an `id` that is not safe in a path. Touches nothing. */
int jail_name(const Launcher *launcher, const char *id, Jail *ret, Error *err);

/* Waits for any other request about it to finish. */
int jail_lock(Jail *jail, Error *err);
void jail_unlock(Jail *jail);

int jail_create(Jail *jail, const VmmDriver *driver, Error *err);
int jail_find(Jail *jail, Error *err);

/* Removes whatever part of it exists. */
int jail_remove(Jail *jail, Error *err);

/* Links the file behind `fd` into the root. To be writable there, it must be the server's own. */
int jail_add_file(const Jail *jail, VmFile name, int fd, bool writable, Error *err);

/* The folder where the VMM listens, for the server. */
int jail_open_sockets(const Jail *jail, Error *err);
