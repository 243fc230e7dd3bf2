#include "launcher/cgroup_layout.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"

#define NO_V1_LIMIT (UINT64_C(1) << 62) /* v1 gives a number above this in place of "max" */

enum {
    MAX_FILE = 64 * KIB
};

static bool lists(Str list, const char *wanted) {
    for (Str item; str_next(&list, ',', &item);)
        if (str_equal(item, str_from(wanted)))
            return true;
    return false;
}

/* Each line of /proc/self/cgroup is NUMBER:CONTROLLERS:PATH. That of v2 has no controllers. */
static Str find_path(Str lines, const char *controller) {
    for (Str line, number, controllers, path; str_next(&lines, '\n', &line);) {
        if (!str_cut(line, ':', &number, &line) || !str_cut(line, ':', &controllers, &path) ||
            (controller ? !lists(controllers, controller) : controllers.len > 0))
            continue;
        str_strip_suffix(&path, controller ? STR("") : STR(CGROUP_CONTAINER_LEAF));
        str_strip_suffix(&path, STR("/"));
        return path;
    }
    return STR("");
}

CgroupLayout cgroup_layout(void) {
    static const char *const v1_mounts[] = {CGROUP_MOUNT "/pids", CGROUP_MOUNT "/memory",
                                            CGROUP_MOUNT "/cpu"};
    struct statfs mount;
    bool is_v2 = statfs(CGROUP_MOUNT, &mount) == 0 && mount.f_type == CGROUP2_SUPER_MAGIC;
    CgroupLayout layout = {is_v2 ? 2 : 1};
    _buf_ Buf own = {};
    read_file(AT_FDCWD, HOME_OWN_CGROUP, MAX_FILE, &own);
    for (Controller i = 0; i < CONTROLLER_COUNT; i++) {
        Str path = find_path(buf_str(&own), is_v2 ? NULL : strrchr(v1_mounts[i], '/') + 1);
        layout.mounts[i] = is_v2 ? CGROUP_MOUNT : v1_mounts[i];
        snprintf(layout.folders[i], sizeof(layout.folders[i]), "%s%.*s", layout.mounts[i], (int)path.len,
                 path.ptr);

        /* With v1, a container runtime mounts only the container's own cgroup. */
        if (!is_v2 && path.len > 0 && !path_exists(layout.folders[i]))
            STR_COPY(layout.folders[i], str_from(layout.mounts[i]));
    }
    return layout;
}

int cgroup_choose_layout(bool inside_own, Error *err) {
    _buf_ Buf own = {};
    if (!inside_own)
        return remove_tree(AT_FDCWD, HOME_OWN_CGROUP);
    int r = read_file(AT_FDCWD, "/proc/self/cgroup", MAX_FILE, &own)
                ?: make_folder(AT_FDCWD, HOME_RUN, 0755)
                ?: write_file_atomically(HOME_OWN_CGROUP, buf_str(&own), 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_OWN_CGROUP, home_path()) : 0;
}

static void read_control(Str folder, const char *name, Buf *out) {
    _free_ char *path = xasprintf("%.*s/%s", (int)folder.len, folder.ptr, name);
    read_file(AT_FDCWD, path, MAX_FILE, out);
}

/* 0 if the file is missing, or says "max" or -1. */
static uint64_t read_number(Str folder, const char *name) {
    _buf_ Buf text = {};
    read_control(folder, name, &text);
    return is_digit(*buf_cstr(&text)) ? strtoull(buf_cstr(&text), NULL, 10) : 0;
}

/* As in /proc/meminfo, the page cache counts as available. */
static void limit_memory(int version, Str folder, CgroupRoom *room) {
    uint64_t limit = read_number(folder, version == 2 ? "memory.max" : "memory.limit_in_bytes");
    if (limit == 0 || limit > NO_V1_LIMIT)
        return;
    _buf_ Buf text = {};
    read_control(folder, "memory.stat", &text);
    uint64_t used = read_number(folder, version == 2 ? "memory.current" : "memory.usage_in_bytes"),
             cache = str_number_after(buf_str(&text),
                                      version == 2 ? STR("\nactive_file") : STR("total_active_file")) +
                     str_number_after(buf_str(&text),
                                      version == 2 ? STR("\ninactive_file") : STR("total_inactive_file"));
    used -= MIN(used, cache);
    room->memory = MIN(room->memory, limit);
    room->available_memory = MIN(room->available_memory, limit - MIN(limit, used));
}

static void limit_cpu(int version, Str folder, CgroupRoom *room) {
    uint64_t quota = read_number(folder, version == 2 ? "cpu.max" : "cpu.cfs_quota_us");
    if (quota == 0)
        return;
    _buf_ Buf both = {};
    read_control(folder, "cpu.max", &both);
    uint64_t period =
        version == 2 ? str_number_after(buf_str(&both), STR(" ")) : read_number(folder, "cpu.cfs_period_us");
    room->cpu_percent = MIN(room->cpu_percent, MAX(100 * quota / MAX(period, 1), 1));
}

static void apply_up_to_mount(const CgroupLayout *layout, Controller controller,
                              void (*apply)(int version, Str folder, CgroupRoom *room), CgroupRoom *room) {
    for (Str folder = str_from(layout->folders[controller]); folder.len >= strlen(layout->mounts[controller]);
         folder.len = (size_t)((const char *)memrchr(folder.ptr, '/', folder.len) - folder.ptr))
        apply(layout->version, folder, room);
}

CgroupRoom cgroup_room(const CgroupLayout *layout) {
    CgroupRoom room = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    apply_up_to_mount(layout, CONTROLLER_MEMORY, limit_memory, &room);
    apply_up_to_mount(layout, CONTROLLER_CPU, limit_cpu, &room);
    return room;
}
