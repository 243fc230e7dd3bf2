/* The requests that fill an image while it is being built. They take tar streams at their word, owners,
 * set-id bits and devices included: all that one can reach is this guest's own disk. */
#pragma once

#include "guest/worker.h"

extern const Helper layer_helper, place_helper, gather_helper;
