/* Finds and chooses a VMM's driver. driver.h says what a driver does. */
#pragma once

#include "vmm/driver.h"

/* Ends with NULL. */
extern const VmmDriver *const vmm_drivers[];

/* NULL if there is no such driver. */
const VmmDriver *vmm_find(const char *name);

/* Chooses the driver from the `vmm` setting, and explains the choice in `note`. "auto" falls back to
 * emulation only if the home was not set up for Firecracker and the server listens on loopback alone. The
 * working folder must be the home. It blocks. */
int vmm_choose(const char *setting, bool is_beyond_loopback, const VmmDriver **ret, Error *note);
