/* A shared object that is preloaded into a restored QEMU; see private_pages.h. A userfaultfd belongs to the
 * memory of the process that opens it, so nothing outside QEMU can do this. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/private_pages.h"

/* From Linux 6.7. The kernel lifts a page's protection by itself at the first write. Without this, QEMU would
 * wait for a handler. */
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

__attribute__((constructor)) static void open_write_tracker(void) {
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_WP_ASYNC};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (fd < 0)
        return;
    if (ioctl(fd, UFFDIO_API, &api) == 0 && api.features & UFFD_FEATURE_WP_ASYNC)
        dup2(fd, VM_FD_WRITE_TRACKER);
    close(fd);
}
