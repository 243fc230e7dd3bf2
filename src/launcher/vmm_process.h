/* Starts a VMM in its jail, on a request from the server. */
#pragma once

#include "launcher/jail.h"
#include "protocol/message.h"

/* Validates the request. The caller fills in `launch->id` and `launch->uid` from the jail. */
int launch_from_request(const Message *request, const VmmDriver **driver, VmLaunch *launch, Error *err);

/* Starts the VMM in its jail: own uid, cgroup, root, and network, pid, mount, IPC and UTS namespaces.
 * `files` are as vm_file_given() has them, and `console` takes all that it prints. Returns a pidfd. The
 * caller is left in the new namespaces, and can start no other process. */
int vmm_process_start(const Jail *jail, const VmmDriver *driver, const VmLaunch *launch, const int *files,
                      int console, Error *err);
