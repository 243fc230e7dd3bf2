/* The work that nobody asks for: noticing lost nodes, ending what has expired, and deleting objects that
 * nothing needs. Every replica does all of it. Each step is safe to do twice, so none has to lead. */
#pragma once

#include "service/service.h"

void janitor_start(Service *service);
