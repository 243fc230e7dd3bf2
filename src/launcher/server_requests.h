/* Everything that the launcher does as root for the server. A compromised server must gain little from it,
 * so a request never names a path, a program or a uid. It gives only a jail's id, a driver and sizes, and
 * descriptors of files that the server could open itself. */
#pragma once

#include "launcher/context.h"

/* Answers the one request on `fd`, if it comes from the server's uid. Call it in a forked child: it blocks,
 * and may change the process's namespaces. */
void launcher_answer_server(const Launcher *launcher, int fd);
