/* What the launcher does to a home before it starts any role. */
#pragma once

#include "config/config.h"
#include "launcher/launcher.h"

/* Returns a descriptor that holds the lock, or -EBUSY. */
int home_lock(Error *err);

/* Claims the uids, gives each role its folder, and gathers the upstream roots. */
int home_prepare(const Config *config, Launcher *ret, Error *err);
