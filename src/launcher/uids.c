#include "launcher/uids.h"

#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "launcher/cgroup.h"

/* One link for each range, named after its first uid and pointing to its home. */
#define REGISTRY "/var/lib/airlock-uids"

/* Above what useradd and systemd hand out, and below 2^31. */
#define FIRST_UID 0x70000000U

enum {
    MAX_RANGES = 4096
};

typedef struct {
    uid_t base;
    char name[16];
    char home[PATH_MAX]; /* empty if unclaimed */
} Range;

static void read_range(int registry, unsigned index, Range *range) {
    range->base = FIRST_UID + index * UID_RANGE_SIZE;
    snprintf(range->name, sizeof(range->name), "%u", range->base);
    ssize_t length = readlinkat(registry, range->name, range->home, sizeof(range->home) - 1);
    range->home[MAX(length, 0)] = '\0';
}

static bool is_free(const Range *range) {
    return !range->home[0] || (!path_exists(range->home) && !cgroup_any_in_range(range->base));
}

int uids_claim(const char *home, uid_t *ret, Error *err) {
    make_folder(AT_FDCWD, REGISTRY, 0755);
    _close_ int registry = open_folder(AT_FDCWD, REGISTRY);
    if (registry < 0 || flock(registry, LOCK_EX) < 0)
        return fail_errno(err, "cannot use " REGISTRY);

    Range range;
    unsigned first_free = MAX_RANGES;
    for (unsigned i = 0; i < MAX_RANGES; i++) {
        read_range(registry, i, &range);
        if (streq(range.home, home)) {
            *ret = range.base;
            return 0;
        }
        if (i < first_free && is_free(&range))
            first_free = i;
    }
    if (first_free == MAX_RANGES)
        return fail(err, ERR_LIMIT_REACHED, "this host has %d homes already; delete one", MAX_RANGES);

    read_range(registry, first_free, &range);
    unlinkat(registry, range.name, 0);
    if (symlinkat(home, registry, range.name) < 0 || fsync(registry) < 0)
        return fail_errno(err, "cannot claim a range of uids in " REGISTRY);
    *ret = range.base;
    return 0;
}
