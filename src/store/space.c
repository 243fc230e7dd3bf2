#include "store/space.h"

#include <sys/statvfs.h>

#include "base/fs.h"
#include "base/home.h"

int store_free_space(uint64_t *ret) {
    return free_space(HOME_STATE, ret);
}

int disk_reserve_check(int file, uint64_t bytes) {
    struct statvfs filesystem;
    if (fstatvfs(file, &filesystem) < 0)
        return negative_errno();
    bool has_size = filesystem.f_blocks > 0;
    return has_size && (uint64_t)filesystem.f_bavail * filesystem.f_frsize < DISK_RESERVE + bytes ? -ENOSPC
                                                                                                  : 0;
}
