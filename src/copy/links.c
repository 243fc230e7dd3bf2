#include "copy/links.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/str.h"
#include "copy/file_name.h"

bool link_target_is_plain(const char *target) {
    _free_ char *folded = file_name_fold(str_from(target));
    Str rest = str_from(folded), part;
    str_strip_prefix(&rest, STR("./"));
    if (rest.len == 0 || rest.ptr[0] == '/')
        return false;
    while (str_next(&rest, '/', &part))
        if (part.len > 0 && part.ptr[0] == '.')
            return false;
    return true;
}

bool link_is_copied_as_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode) && stat(path, &status) == 0 &&
           S_ISDIR(status.st_mode);
}

int link_check_destination(const char *path, Error *err) {
    Str bare = str_from(path);
    while (str_strip_suffix(&bare, STR("/")) || str_strip_suffix(&bare, STR("/."))) {
    }
    _free_ char *link = str_dup(bare), *target = xcalloc(1, PATH_MAX);
    struct stat status;
    if (readlink(link, target, PATH_MAX - 1) < 0 || !link_target_is_plain(target) ||
        stat(link, &status) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    return fail(err, -EINVAL,
                "%.200s is a link to %.200s, and a copy from a sandbox could have made it; give the folder's "
                "own path as the destination",
                link, target);
}
