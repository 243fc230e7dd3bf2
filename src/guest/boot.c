#include "guest/boot.h"

#include <net/route.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/net_interface.h"
#include "guest/modules.h"
#include "guest/programs.h"
#include "guest/volumes.h"
#include "protocol/guest.h"

#define DEVICE_TIMEOUT (60 * SEC)
#define DEVICE_POLL (5 * MSEC)

typedef struct {
    const char *type, *target;
    unsigned long flags;
    const char *options;
} Mount;

static const Mount kernel_mounts[] = {
    {"devtmpfs", "/dev", MS_NOSUID, NULL},
    {"proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"sysfs", "/sys", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, NULL},
    {"cgroup2", "/sys/fs/cgroup", MS_NOSUID | MS_NODEV | MS_NOEXEC, "favordynmods"},
};

static const struct {
    const char *path, *target;
} device_links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static const struct {
    const char *path, *value;
} kernel_settings[] = {
    /* With no IPv6 address, a client that tries IPv6 fails at once. */
    {"/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"},

    /* Git with libcurl 7.88, as in Debian 12, sends part of a push twice if an HTTP/2 socket fills. This is
     * more than the gateway lets a stream have in flight. */
    {"/proc/sys/net/ipv4/tcp_wmem", "4096 1048576 4194304"},

    /* The kernel's defaults protect users from each other, and some shrink with the memory. A sandbox has one
     * task, whose file watchers and language servers need far more; its memory is the limit that counts. */
    {"/proc/sys/fs/inotify/max_user_instances", "8192"},
    {"/proc/sys/fs/inotify/max_user_watches", "1048576"},
    {"/proc/sys/fs/fanotify/max_user_groups", "8192"},
    {"/proc/sys/fs/fanotify/max_user_marks", "1048576"},
    {"/proc/sys/fs/epoll/max_user_watches", "1048576"},
    {"/proc/sys/fs/file-max", "2097152"},
    {"/proc/sys/vm/max_map_count", "1048576"},
};

static char writable_disk[32] = "/", image_top[32];

const char *writable_disk_path(void) {
    return writable_disk;
}

const char *image_path(void) {
    return *image_top ? image_top : NULL;
}

static int mount_from(const char *source, const Mount *what, Error *err) {
    make_folder(AT_FDCWD, what->target, 0755);
    if (mount(source, what->target, what->type, what->flags, what->options) < 0)
        return fail_errno(err, "cannot mount %s", what->target);
    return 0;
}

int open_device(const char *path, int flags, Error *err) {
    for (usec_t deadline = after(DEVICE_TIMEOUT);; usleep(DEVICE_POLL)) {
        int fd = open_at(AT_FDCWD, path, flags, 0);
        if (fd >= 0)
            return fd;
        if (clock_now() > deadline)
            return fail_code(err, fd, "cannot open %s", path);
    }
}

/* A build changes the image itself, which first grows to fill its disk. */
static int mount_for_build(const char *disk, uint64_t size, Error *err) {
    const unsigned long resize = _IOW('f', 16, uint64_t); /* EXT4_IOC_RESIZE_FS */
    TRY(mount_from(disk, &(Mount){"ext4", "/root", MS_NOATIME, "noinit_itable"}, err));
    _close_ int root = open_folder(AT_FDCWD, "/root");
    unlinkat(root, "lost+found", AT_REMOVEDIR);
    return ioctl(root, resize, &(uint64_t){size / (4 * KIB)}) < 0 ? fail_errno(err, "cannot grow the disk")
                                                                  : 0;
}

static int mount_disks(Error *err) {
    struct {
        char device[sizeof("/dev/vda")];
        uint64_t size;
    } disk = {}, image = {}, found;

    /* The VMMs number them differently. */
    for (int i = 0; i < 2 + GUEST_VOLUME_DRIVES; i++) {
        int read_only;
        snprintf(found.device, sizeof(found.device), "/dev/vd%c", 'a' + i);
        _close_ int fd = TRY(open_device(found.device, O_RDONLY, err));
        if (ioctl(fd, BLKROGET, &read_only) < 0 || ioctl(fd, BLKGETSIZE64, &found.size) < 0)
            return fail_errno(err, "cannot examine %s", found.device);
        if (read_only)
            image = found;
        else if (!volume_drive_note(found.device, found.size))
            disk = found;
    }
    if (image.size == GUEST_NO_IMAGE)
        return mount_for_build(disk.device, disk.size, err);

    TRY(mount_from(image.device, &(Mount){"ext4", "/image", MS_RDONLY, NULL}, err));
    TRY(mount_from(disk.device, &(Mount){"ext4", "/disk", MS_NOATIME, "noinit_itable"}, err));
    snprintf(writable_disk, sizeof(writable_disk), "/proc/1/fd/%d", open_folder(AT_FDCWD, "/disk"));
    snprintf(image_top, sizeof(image_top), "/proc/1/fd/%d", open_folder(AT_FDCWD, "/image"));
    make_folder(AT_FDCWD, "/disk/upper", 0755);
    make_folder(AT_FDCWD, "/disk/work", 0755);
    return mount_from("overlay",
                      &(Mount){"overlay", "/root", MS_NOATIME,
                               "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"},
                      err);
}

static int enter_root(Error *err) {
    _close_ int own_folder = TRY(own_folder_prepare(err));
    if (chdir("/root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return fail_errno(err, "cannot enter the root filesystem");
    FOR_EACH(entry, kernel_mounts)
        TRY(mount_from(entry->type, entry, err));
    FOR_EACH(link, device_links)
        if (symlink(link->target, link->path) < 0)
            return fail_errno(err, "cannot make %s", link->path);
    if (mkdir(OWN_FOLDER, 0755) < 0 ||
        move_mount(own_folder, "", AT_FDCWD, OWN_FOLDER, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(err, "cannot mount " OWN_FOLDER);
    return 0;
}

static int start_network(void) {
    _close_ int control = TRY(interface_control());
    TRY(interface_up(control, "lo", NULL, NULL));
    TRY(interface_up(control, "eth0", GUEST_ADDRESS, GUEST_NETMASK));

    struct rtentry route = {
        .rt_dst = interface_address("0.0.0.0"),
        .rt_genmask = interface_address("0.0.0.0"),
        .rt_gateway = interface_address(GATEWAY_ADDRESS),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };
    return ioctl(control, SIOCADDRT, &route) < 0 ? negative_errno() : 0;
}

int boot(Error *err) {
    umask(022);
    if (sethostname(GUEST_FIRST_NAME, strlen(GUEST_FIRST_NAME)) < 0)
        return fail_errno(err, "cannot set the host name");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 1048576});
    TRY(mount_from("devtmpfs", &kernel_mounts[0], err));
    TRY(modules_load_for_boot(err));
    TRY(mount_disks(err));
    TRY(enter_root(err));
    modules_enable();
    if (image_path()) {
        modules_mount();
        /* As under systemd. Containers rely on it to see mounts that are made after they start. */
        mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL);
    }

    FOR_EACH(setting, kernel_settings)
        write_setting(AT_FDCWD, setting->path, setting->value);
    int r = start_network();
    return r < 0 ? fail_code(err, r, "cannot start the network") : 0;
}
