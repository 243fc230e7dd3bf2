#include "config/public_suffix_file.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "policy/public_suffix.h"

static int list_fd = -1;

static void read_list(Buf *out) {
    if (lseek(list_fd, 0, SEEK_SET) == 0)
        read_all(list_fd, SUFFIX_FILE_MAX, out);
}

static void use_file(const char *path, int flags, bool is_required) {
    fd_close(&list_fd);
    list_fd = open_at(AT_FDCWD, path, O_RDONLY | flags, 0644);
    suffixes_use(read_list, is_required);
}

void suffix_file_open(void) {
    use_file(HOME_SUFFIXES, O_CREAT, true);
}

void suffix_file_refresh(void) {
    struct stat ours, latest;
    if (stat(HOME_SUFFIXES, &latest) == 0 && (fstat(list_fd, &ours) < 0 || ours.st_ino != latest.st_ino))
        use_file(HOME_SUFFIXES, 0, true);
}

void suffix_file_open_if_present(void) {
    _free_ char *path = xasprintf("%s/" HOME_SUFFIXES, home_path());
    use_file(path, 0, false);
}
