/* What the server does in place of serving when the host is going down. */
#pragma once

#include "config/config.h"
#include "vmm/vmm.h"

/* Adopts the sandboxes, and suspends each that is in memory. It takes no requests, so nothing can wake one
 * again. It reports that it is ready as a role does. */
int suspend_all(const Config *config, const VmmDriver *driver, Error *err);
