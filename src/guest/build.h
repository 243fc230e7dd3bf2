/* The requests that fill an image while it is being built. They trust their tar streams, owners, set-id bits
 * and devices included, because all that a stream can reach is this guest's own disk. */
#pragma once

#include "guest/worker.h"

extern const Worker build_layer_worker, build_copy_worker, build_export_worker;
