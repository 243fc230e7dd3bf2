/* The resizer is the root process that keeps some space free in the work filesystem, and returns the rest to
 * the host. Guests write while no launcher runs, so it ends only when its launcher and every VMM have ended.
 * A new resizer ends the old one.
 *
 * The server reserves space by connecting to HOME_RESIZER_SOCKET and sending a 64-bit count of bytes. The
 * resizer shuts down its side once it has done what it can. The reservation lasts until the bytes have been
 * written, or the server closes the socket. The resizer reads nothing else. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "launcher/work_space.h"

#define RESIZER "resizer"

/* `launcher` is a pipe that hangs up when the launcher stops. Returns a pid, once there is room to write.
 * Blocks. */
pid_t resizer_start(const WorkSpace *space, uid_t uids, int listener, int launcher, Error *err);

/* The body of that process. Blocks. */
int resizer_main(uid_t uids, Error *err);
