/* The workers for requests about the files in one volume. Each makes the volume its root folder, so that no
 * path and no link leads out of it. */
#pragma once

#include "guest/worker.h"

extern const Worker volume_stat_worker, volume_list_worker, volume_read_worker, volume_write_worker,
    volume_mkdir_worker, volume_change_worker, volume_remove_worker;
