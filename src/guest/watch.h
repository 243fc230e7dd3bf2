/* Reports changes to a file or a folder, from inotify. */
#pragma once

#include "guest/worker.h"

extern const Worker watch_worker;
