#include "protocol/node_lease.h"

#include <time.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

usec_t lease_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (usec_t)now.tv_sec * SEC + (usec_t)now.tv_nsec / 1000;
}

NodeLease node_lease_new(void) {
    NodeLease lease = {};
    _buf_ Buf id = {};
    read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", sizeof(lease.boot_id), &id);
    STR_COPY(lease.boot_id, buf_str(&id));
    return lease;
}

/* Root reads this in a folder of the server's, so it follows no link and waits for no pipe. */
NodeLease node_lease_read(void) {
    NodeLease ended = node_lease_new(), stored;
    _close_ int file = open_beneath(AT_FDCWD, HOME_NODE_LEASE, O_RDONLY | O_NONBLOCK);
    bool is_current = read_all_at(file, &stored, sizeof(stored), 0) == 0 &&
                      memcmp(stored.boot_id, ended.boot_id, sizeof(ended.boot_id)) == 0;
    return is_current ? stored : ended;
}
