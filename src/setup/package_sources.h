#pragma once

#include "base/error.h"

/* Records where the host's own apt, pip and npm get their packages, for the group `packages`. */
int packages_record(Error *err);
