/* What the launcher does to a home before it starts any role. */
#pragma once

#include "config/config.h"
#include "launcher/launcher.h"

/* Returns a descriptor that holds the lock, or -EBUSY. The lock's length is our pid, which tells one holder
 * from the next. */
int home_lock(Error *err);

/* Claims the uids, gives each role its folder, and gathers the upstream roots. */
int home_prepare(const Config *config, Launcher *ret, Error *err);

/* Returns a sealed descriptor with the text of `master_key`, or of the systemd credential, or with nothing.
 */
int master_keys_read(const Config *config, Error *err);
