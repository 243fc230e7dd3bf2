#include "guest/cgroup.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "protocol/guest.h"

#define ROOT "/sys/fs/cgroup"
#define COMMANDS ROOT "/commands"
#define CONTROLLERS "+cpu +memory +pids"

#define INIT_RESERVE (24 * MIB)
#define MEMORY_PER_TASK (512 * KIB)

static char *max_tasks;

int commands_cgroup_init(Error *err) {
    struct sysinfo system;
    sysinfo(&system);
    uint64_t available = (uint64_t)system.freeram * system.mem_unit;
    _free_ char *max_memory = xasprintf("%" PRIu64, available - INIT_RESERVE - available / 64);
    max_tasks = xasprintf("%" PRIu64, available / MEMORY_PER_TASK);

    /* RLIMIT_NPROC is counted for each user, so it would let one command lock the next one out. */
    setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    if (write_setting(AT_FDCWD, ROOT "/cgroup.subtree_control", CONTROLLERS) < 0 ||
        mkdir(COMMANDS, 0755) < 0 ||
        write_setting(AT_FDCWD, COMMANDS "/cgroup.subtree_control", CONTROLLERS) < 0 ||
        write_setting(AT_FDCWD, COMMANDS "/memory.max", max_memory) < 0)
        return fail_errno(err, "cannot make " COMMANDS);
    return 0;
}

int command_cgroup_create(char **path, Error *err) {
    static uint64_t serial;
    *path = xasprintf(COMMANDS "/%" PRIu64, ++serial);
    int fd = mkdir(*path, 0755) < 0 ? negative_errno() : open_folder(AT_FDCWD, *path);
    if (fd < 0)
        return fail_code(err, fd, "cannot make %s", *path);
    write_setting(fd, "pids.max", max_tasks);
    return fd;
}

static bool has_counted(int cgroup, const char *file, Str event) {
    _buf_ Buf text = {};
    read_file(cgroup, file, 4 * KIB, &text);
    for (Str rest = buf_str(&text), line; str_next(&rest, '\n', &line);)
        if (str_strip_prefix(&line, event))
            return !str_equal(line, STR("0"));
    return false;
}

uint64_t command_cgroup_limits_reached(const char *path) {
    _close_ int cgroup = open_folder(AT_FDCWD, path);
    return (has_counted(cgroup, "memory.events", STR("oom_kill ")) ? FLAG_OUT_OF_MEMORY : 0) |
           (has_counted(cgroup, "pids.events", STR("max ")) ? FLAG_OUT_OF_PROCESSES : 0);
}
