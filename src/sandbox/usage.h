/* What a sandbox takes of the host, measured from outside it. */
#pragma once

#include "sandbox/sandbox.h"

/* {"cpu_seconds", "memory_bytes", "disk_bytes", "saved_bytes", "sent_bytes", "received_bytes"} */
json_t *sandbox_usage(const Sandbox *sandbox);

/* What its VMM shares with no file, and so the most that its guest can have changed. */
uint64_t sandbox_private_memory(const Sandbox *sandbox);
