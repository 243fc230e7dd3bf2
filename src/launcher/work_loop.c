#include "launcher/work_loop.h"

#include <linux/loop.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

#define CONTROL "/dev/loop-control"
#define BLOCK_DEVICES "/sys/block"
#define BUSY_TIMEOUT (30 * SEC)
#define BUSY_POLL (10 * MSEC)

enum {
    SECTOR_SIZE = 4096 /* direct I/O needs at least the sector size of the host's disk */
};

int loop_check(Error *err) {
    return path_exists(CONTROL)
               ? 0
               : fail(err, -ENODEV,
                      CONTROL " is missing; run `sudo modprobe loop`, or make the container privileged");
}

static int read_attribute(const char *name, const char *attribute, Buf *out) {
    _free_ char *path = xasprintf(BLOCK_DEVICES "/%s/%s", name, attribute);
    return read_file(AT_FDCWD, path, 8 * KIB, out);
}

/* A container's /dev lacks the devices that were added after it started. */
static int open_device(const char *name, int flags, LoopDevice *device) {
    snprintf(device->path, sizeof(device->path), "/dev/%s", name);
    if (!path_exists(device->path)) {
        _buf_ Buf numbers = {};
        TRY(read_attribute(name, "dev", &numbers));
        dev_t number = makedev((unsigned)str_number_after(buf_str(&numbers), STR("")),
                               (unsigned)str_number_after(buf_str(&numbers), STR(":")));
        if (mknod(device->path, S_IFBLK | 0600, number) < 0 && errno != EEXIST)
            return negative_errno();
    }
    return open_at(AT_FDCWD, device->path, flags, 0);
}

/* The path that the kernel shows may be of another mount namespace, so only the inode is proof. */
static int find_attached(const struct stat *image, LoopDevice *ret) {
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, BLOCK_DEVICES, &names));
    for (size_t i = 0; i < names.count; i++) {
        _buf_ Buf file = {};
        if (read_attribute(names.items[i], "loop/backing_file", &file) < 0 ||
            !strstr(buf_cstr(&file), HOME_WORK_IMAGE))
            continue;
        LoopDevice device;
        struct loop_info64 status;
        _close_ int fd = open_device(names.items[i], O_RDONLY, &device);
        if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &status) == 0 && status.lo_device == image->st_dev &&
            status.lo_inode == image->st_ino) {
            device.fd = fd_take(&fd);
            *ret = device;
            return 0;
        }
    }
    return -ENOENT;
}

/* The device keeps `image` open, and with it the lock. So the lock is free only if no device has the file.
 * Fails with -EAGAIN if it is not, or if another process takes the free device first. */
static int attach(int image, LoopDevice *ret) {
    if (flock(image, LOCK_EX | LOCK_NB) < 0)
        return negative_errno();
    _close_ int control = TRY(open_at(AT_FDCWD, CONTROL, O_RDWR, 0));
    int number = ioctl(control, LOOP_CTL_GET_FREE);
    if (number < 0)
        return negative_errno();

    LoopDevice device;
    _free_ char *name = xasprintf("loop%d", number);
    _close_ int writable = open_device(name, O_RDWR, &device);
    const struct loop_config config = {.fd = (uint32_t)image,
                                       .block_size = SECTOR_SIZE,
                                       .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    int r = writable < 0 ? writable : ioctl(writable, LOOP_CONFIGURE, &config) < 0 ? negative_errno() : 0;
    TRY(r == -EBUSY || r == -ENXIO ? -EAGAIN : r);

    /* Some kernels refuse to mount a device that is open for writing. */
    device.fd = TRY(open_device(name, O_RDONLY, &device));
    *ret = device;
    return 0;
}

int loop_open(const char *image, LoopDevice *ret, Error *err) {
    _close_ int file = open_at(AT_FDCWD, image, O_RDWR, 0);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return fail_errno(err, "cannot open it");
    TRY(loop_check(err));

    /* A device that is being detached cannot be found, and still holds the lock. */
    for (usec_t deadline = after(BUSY_TIMEOUT); clock_now() < deadline; fiber_sleep(BUSY_POLL)) {
        int r = find_attached(&status, ret) == 0 ? 0 : attach(file, ret);
        if (r != -EAGAIN)
            return r < 0 ? fail(err, r, "no loop device can be had: %s; in a container, make it privileged",
                                error_text(r))
                         : 0;
    }
    return fail(err, -ETXTBSY,
                "it is locked by another program, or by a loop device that cannot be opened here; stop "
                "whatever uses it");
}
