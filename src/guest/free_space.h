/* Tells the host which parts of a disk hold no data, so that it need not keep or save them. This stands in
 * for discard, which Firecracker's block device lacks. */
#pragma once

#include "guest/worker.h"

extern const Worker free_ranges_worker;
