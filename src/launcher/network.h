/* A sandbox's network namespace. It holds one TAP device and has no route out. It has no name and no
 * mount, so it disappears with its last process. Both calls move the calling process into the namespace. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Creates the namespace, and returns a descriptor of the TAP. The device outlives that descriptor, and the
 * uid `owner` may open it again. */
int network_create(uid_t owner, Error *err);

/* Joins the namespace of `vmm`, which is a pidfd, and redirects all of the guest's TCP and DNS traffic to
 * two new sockets. */
int network_intercept(int vmm, int *tcp, int *dns, Error *err);
