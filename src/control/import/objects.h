/* Puts the objects that the home's saves list in the fleet's store. */
#pragma once

#include "control/import/movers.h"

/* Skips those that are there already, as they are after an attempt that failed. `home` has not been started
 * if the home has no store. Yields. */
int objects_copy(Str records, const Mover *home, const Mover *fleet, Error *err);
