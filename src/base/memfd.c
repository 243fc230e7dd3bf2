#include "base/memfd.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"

#define FIXED_SIZE (F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL)

static int create(const char *name, Str bytes, size_t size, int seals) {
    _close_ int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || write_all(fd, bytes) < 0 || ftruncate(fd, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, seals) < 0)
        return negative_errno();
    return fd_take(&fd);
}

int memfd_create_readonly(const char *name, Str bytes) {
    return create(name, bytes, bytes.len, FIXED_SIZE | F_SEAL_WRITE);
}

int memfd_create_bounded(const char *name, size_t size) {
    return create(name, STR(""), size, FIXED_SIZE);
}

int memfd_map(int fd, Str *ret) {
    off_t size = lseek(fd, 0, SEEK_END);
    void *bytes = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0) : NULL;
    if (size < 0 || bytes == MAP_FAILED)
        return negative_errno();
    *ret = size > 0 ? (Str){bytes, (size_t)size} : STR("");
    return 0;
}

void mapping_free(Str *mapping) {
    if (mapping->len)
        munmap((void *)mapping->ptr, mapping->len);
    *mapping = (Str){};
}
