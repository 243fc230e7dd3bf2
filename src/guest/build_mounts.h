/* The mounts of one RUN step. A builder runs one command at a time, so they are made in the guest's only
 * mount namespace, and last for as long as the request does. They leave no trace in the image. */
#pragma once

#include "guest/worker.h"

extern const Worker build_mount_worker;
