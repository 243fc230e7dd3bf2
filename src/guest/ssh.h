/* What `airlock ssh` needs of a guest besides commands and files: a user's shell, and ports that lead back to
 * the client. The SSH server itself runs on the user's machine.
 *
 * Each connection to such a port needs a stream of its own, and only the host can open one. So the listening
 * process holds one accepted connection at a time, and the process of the host's next request takes it. */
#pragma once

#include "guest/worker.h"

extern const Worker login_shell_worker, listen_worker, accept_worker;
