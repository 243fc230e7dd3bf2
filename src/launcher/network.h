/* A sandbox's network namespace: one TAP and no way out. It has no name and no mount, so it ends with
 * the last process in it. Each call moves the caller into the namespace. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Returns the TAP, which stays when closed, and which `owner` may open again. */
int network_create(uid_t owner, Error *err);

/* Joins the namespace of `vmm`, a pidfd, and directs all of the guest's TCP and DNS to two sockets. */
int network_intercept(int vmm, int *tcp, int *dns, Error *err);
