#include "archive/tar.h"

#include <archive.h>
#include <libgen.h>

#include "base/alloc.h"

int tar_transfer_failure(const TarTransfer *transfer) {
    if (transfer->failure < 0)
        return transfer->failure;
    return fail(transfer->err, -EINVAL, "the tar stream is unusable: %s",
                archive_error_string(transfer->archive) ?: "it ends early");
}

void tar_entry_free(TarEntry *entry) {
    buf_free(&entry->content);
}

char *tar_base_name(const char *path) {
    _free_ char *copy = xstrdup(path);
    const char *name = basename(copy);
    return xstrdup(streq(name, "/") || streq(name, "..") ? "." : name);
}

bool tar_path_is_too_deep(const char *path) {
    size_t depth = 0;
    for (; (path = strchr(path, '/')); path++)
        depth++;
    return depth > TAR_MAX_DEPTH;
}
