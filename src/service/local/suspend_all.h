/* What the server does instead of serving when the host is shutting down. */
#pragma once

#include "config/config.h"
#include "vmm/vmm.h"

/* Adopts the sandboxes, and suspends each that is in memory. It takes no requests, so nothing can wake one
 * again. A node of a fleet then releases them. It tells the launcher that it is ready, as every host process
 * does. Yields. */
int service_suspend_all(const Config *config, const VmmDriver *driver, Error *err);
