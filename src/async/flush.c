#include "async/flush.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/error.h"
#include "base/fs.h"

static int flush_path_now(void *path) {
    return sync_path(path);
}

int flush_path(const char *path) {
    return fiber_offload(flush_path_now, (void *)path);
}

static int flush_file_now(void *fd) {
    return fdatasync(*(int *)fd) < 0 ? negative_errno() : 0;
}

int flush_file(int fd) {
    return fiber_offload(flush_file_now, &fd);
}
