/* The last hour of the guest's use of processors, memory and disk. Sampling starts with the first request for
 * it, so that an idle guest never wakes. */
#pragma once

#include "guest/request.h"

extern const Handler metrics_handler;

void metrics_step(void);
