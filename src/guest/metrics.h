/* The last hour of the guest's use of processors, memory and disk. Until someone has asked for it, nothing is
 * sampled, so that an idle guest never wakes. */
#pragma once

#include "guest/request.h"

extern const Service samples_service;

void samples_step(void);
