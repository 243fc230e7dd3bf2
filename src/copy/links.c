#include "copy/links.h"

#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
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

int link_check_target(const char *path, const char *target, Error *err) {
    _free_ char *copy = xstrdup(path);
    _close_ int folder = open_at(AT_FDCWD, dirname(copy), O_PATH | O_DIRECTORY, 0);
    _close_ int found = folder < 0 ? folder : open_beneath(folder, target, O_PATH | O_DIRECTORY);
    if (found >= 0 || found == -ENOENT)
        return 0;
    return fail(err, -EINVAL,
                "the sandbox's link would lead to %.200s, which is not a folder here; end the source with a "
                "slash to copy the folder behind it",
                target);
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
