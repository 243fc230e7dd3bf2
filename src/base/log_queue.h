/* Queues a host process's stderr for a thread to write, so that a stalled reader or a slow disk never holds
 * up an event loop. A full queue drops its oldest lines, and a line in their place says how many. */
#pragma once

#include "base/macro.h"

#define LOG_QUEUE_SIZE (1 * MIB)

/* Puts the queue behind `stderr`, which catches assertions too. From then on exit() and abort() first wait a
 * few seconds for it to empty. `process_name` is borrowed for good. */
void log_queue_install(const char *process_name);
