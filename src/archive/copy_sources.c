#include "archive/copy_sources.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define WILDCARDS "*?["

static void add_match(TarSources *sources, int root, const char *path) {
    struct stat status;
    _close_ int found = open_in_root(root, path, O_PATH);
    _free_ char *real = found < 0 ? NULL : realpath(fd_path(found).text, NULL), *name = tar_base_name(path);
    if (!real || fstat(found, &status) < 0)
        return;
    TarChoice choice = sources->choose ? sources->choose(sources->context, real) : TAR_KEEP;
    if (choice == TAR_KEEP || (choice == TAR_LOOK_INSIDE && S_ISDIR(status.st_mode))) {
        STRV_ADD(&sources->paths, real);
        STRV_ADD(&sources->names, S_ISDIR(status.st_mode) ? "." : name);
    }
}

static void match_below(TarSources *sources, int root, const char *path, Str rest) {
    Str part;
    if (!str_next(&rest, '/', &part)) {
        add_match(sources, root, path);
        return;
    }
    _free_ char *pattern = str_dup(part);
    _strv_ Strv names = {};
    _close_ int folder = strpbrk(pattern, WILDCARDS) ? open_in_root(root, path, O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0 || list_folder(folder, ".", &names) < 0)
        STRV_ADD(&names, pattern);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *below = xasprintf("%s/%s", path, names.items[i]);
        if (streq(pattern, names.items[i]) || fnmatch(pattern, names.items[i], 0) == 0)
            match_below(sources, root, below, rest);
    }
}

int copy_sources_add(TarSources *sources, const char *root, const char *pattern, Error *err) {
    _close_ int folder = open_folder(AT_FDCWD, root);
    if (folder < 0)
        return fail_code(err, folder, "cannot read %s", root);
    _free_ char *clean = path_clean(str_from(pattern));
    if (tar_path_is_too_deep(clean))
        return fail(err, -EINVAL, "%.200s... has too many parts; give up to %d", pattern, TAR_MAX_DEPTH);
    size_t before = sources->paths.count;
    match_below(sources, folder, ".", str_from(clean));
    if (sources->paths.count == before && !strpbrk(pattern, WILDCARDS))
        return fail(err, -ENOENT, "there is no %.200s to copy%s", pattern,
                    sources->choose ? "; it must lie in the build's folder, and not be in .dockerignore"
                                    : "; check its path");
    return 0;
}
