#include "node/disk_guard.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/home.h"
#include "base/log.h"
#include "node/pause_guests.h"
#include "node/registry.h"
#include "store/snapshot_cache.h"
#include "store/space.h"

/* Airlock's own writes stop at DISK_RESERVE, so they alone never take it this low. */
#define PAUSE_BELOW (DISK_RESERVE / 2)
#define RESUME_FROM (DISK_RESERVE * 3 / 4)

/* Guests are paused too if the space would be gone within this time, at the rate that it is going. */
#define TIME_TO_PAUSE (500 * MSEC)

/* The rate is averaged over about this long, as the total dips while the resizer moves space. */
#define RATE_WINDOW (100 * MSEC)

/* Well before either, the cache of snapshots is emptied. */
#define EVICT_BELOW (4 * DISK_RESERVE)
#define TIME_TO_EVICT (3 * SEC)
#define EVICT_INTERVAL (1 * SEC)

#define FASTEST_WRITER (8 * GIB) /* a second */
#define MIN_INTERVAL (10 * MSEC)
#define MAX_INTERVAL (100 * MSEC)
/* The resizer keeps at least a quarter of a small total on each filesystem. If it falls behind, the fuller
 * one decides. */
static uint64_t usable_space(const FreeSpace *space) {
    return MIN(space->total, 4 * MIN(space->work, space->rest));
}

static void empty_cache(void *unused) {
    snapshot_cache_trim(0);
    fiber_sleep(EVICT_INTERVAL);
}

void disk_guard(void *argument) {
    _group_ FiberGroup eviction = {};
    Node *node = argument;
    uint64_t earlier = 0, least = RESUME_FROM; /* the last server may have paused them */
    double rate = 0;
    usec_t then = clock_now(), interval;
    do {
        FreeSpace space = {.total = earlier};
        uint64_t room = space_measure(&space) < 0 ? UINT64_MAX : usable_space(&space);
        usec_t now = clock_now();
        double used = (double)earlier - (double)space.total;
        rate = MAX(0, (rate * RATE_WINDOW + used) / (double)(RATE_WINDOW + now - then));
        bool is_running_out = room < 16 * DISK_RESERVE && rate * TIME_TO_PAUSE > (double)room;
        bool is_full = is_running_out || room < least;
        least = is_full ? RESUME_FROM : PAUSE_BELOW;
        earlier = space.total;
        then = now;

        bool is_low = space.total < EVICT_BELOW || rate * TIME_TO_EVICT > (double)space.total;
        if (is_low && eviction.count == 0)
            fiber_spawn(&eviction, empty_cache, NULL);

        if (is_full != node->disk_is_full) {
            node->disk_is_full = is_full;
            if (is_full)
                node_pause_guests(node);
            else
                node_release_guests(node);
            log_line("%s has %" PRIu64 " MiB free, so its guests %s", home_path(), space.total / MIB,
                     is_full ? "are paused until there is room" : "carry on");
            cond_broadcast(&node->changed);
        }
        interval = MIN(MAX(room / (FASTEST_WRITER / SEC), MIN_INTERVAL), MAX_INTERVAL);
    } while (fiber_sleep(node->disk_is_full ? MAX_INTERVAL : interval) == 0);
}
