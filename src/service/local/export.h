/* What the server does instead of serving when its home is being imported into a fleet. */
#pragma once

#include "config/config.h"
#include "vmm/vmm.h"

/* Suspends the sandboxes, gives all saves and images the form that they have in a store, and writes
 * protocol/home_export.h. It takes no requests, and the home stays usable. Yields. */
int service_export(const Config *config, const VmmDriver *driver, Error *err);
