/* Makes HOME_WORK a filesystem with reflinks, whatever the host's filesystem is.
 *
 * On XFS with reflinks it is a plain folder. Elsewhere it is an XFS inside the file HOME_WORK_IMAGE, which
 * only root can open, so the kernel parses nothing that the server or a guest could have forged. It is
 * mounted only in the launcher's own mount namespace, and in those of the VMMs. So the kernel unmounts it
 * when the last of them ends, and a stopped home is ordinary files. work_space.h says how it gets its space.
 *
 * A host that cannot do this gets a plain folder without reflinks. Whichever of the two holds files stays in
 * use, so that no guest's disk is ever hidden. All calls block. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "launcher/work_space.h"

typedef struct {
    WorkSpace space;
    int launcher[2]; /* a pipe, which tells the resizer when we stop */
    bool is_mounted;
} WorkFs;

#define WORK_FS_CLOSED {{-1, -1, -1}, {-1, -1}}

/* Makes HOME_WORK, and the image if one is called for. To mount that, it moves the caller into a new mount
 * namespace. The caller must then run a resizer before anything is written. */
int work_fs_open(WorkFs *work, Error *err);

/* Only closes the descriptors. */
void work_fs_close(WorkFs *work);

/* Unmounts it for the caller. If no VMM runs, it also waits for `resizer`, which may be 0, to end. The image
 * is then complete, and no longer attached. */
void work_fs_stop(WorkFs *work, uid_t uids, pid_t resizer);

/* For `airlock doctor`: leaves one line in `note`. Returns 1 if HOME_WORK has reflinks and 0 if not, and
 * fails if a launcher could not start. It changes nothing. */
int work_fs_describe(Error *note);
