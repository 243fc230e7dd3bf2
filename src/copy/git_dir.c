#include "copy/git_dir.h"

#include <fnmatch.h>
#include <libgen.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "copy/file_name.h"

enum {
    SHORTEST_OBJECT_NAME = 40
};

/* Folded paths from the top of a git directory, with all below them. The first match counts. */
static const struct Layout {
    const char *pattern;
    GitPart part;
} layout[] = {
    {"head", GIT_HEAD},
    {"config", GIT_CONFIG},
    {"config.worktree", GIT_CONFIG},
    {"index", GIT_INDEX},
    {"sharedindex.*", GIT_BASE},
    {"info/exclude", GIT_BASE},
    {"objects/info/*alternates", GIT_CONTROL},
    {"objects", GIT_OBJECT},
    {"lfs/objects", GIT_OBJECT},
    {"logs", GIT_LOG},
    {"fetch_head", GIT_LOG},
    {"refs", GIT_DATA},
    {"reftable", GIT_DATA},
    {"packed-refs", GIT_DATA},
    {"shallow", GIT_DATA},
    {"info/refs", GIT_DATA},
    {"description", GIT_DATA},
    {"rr-cache", GIT_DATA},
    {"auto_merge", GIT_DATA},
    {"merge_*", GIT_DATA},
    {"*_head", GIT_DATA},
    {"*_msg", GIT_DATA},
    {"*_editmsg", GIT_DATA},
    {"hooks", GIT_CONTROL},
    {"info", GIT_CONTROL},
    {"commondir", GIT_CONTROL},
    {"gitdir", GIT_CONTROL},
    {"rebase-merge", GIT_CONTROL},
    {"rebase-apply", GIT_CONTROL},
    {"sequencer", GIT_CONTROL},
    {"bisect_*", GIT_CONTROL},
    {"remotes", GIT_CONTROL},
    {"branches", GIT_CONTROL},
    {"modules", GIT_NESTED},
    {"worktrees", GIT_NESTED},
};

static GitPart look_up(Str path, bool is_folder) {
    _free_ char *folded = file_name_fold(path);
    if (is_folder && streq(folded, "lfs"))
        return GIT_OBJECT;
    FOR_EACH(entry, layout) {
        if (fnmatch(entry->pattern, folded, FNM_PATHNAME | FNM_LEADING_DIR) != 0)
            continue;
        bool is_one_file = entry->part == GIT_HEAD || entry->part == GIT_CONFIG || entry->part == GIT_INDEX;
        return is_one_file && (is_folder || str_has(path, '/')) ? GIT_UNKNOWN : entry->part;
    }
    return GIT_UNKNOWN;
}

bool git_head_is_valid(Str content) {
    size_t digits = 0;
    while (digits < MIN(content.len, SHORTEST_OBJECT_NAME) && hex_digit(content.ptr[digits]) >= 0)
        digits++;
    return digits == SHORTEST_OBJECT_NAME || str_strip_prefix(&content, STR("ref:"));
}

/* A link into refs/ counts as a valid HEAD, and so does a file that we may not read. */
static bool has_head(int folder) {
    char start[SHORTEST_OBJECT_NAME];
    _close_ int fd = open_at(folder, "HEAD", O_RDONLY | O_NONBLOCK | O_NOFOLLOW, 0);
    if (fd == -ELOOP)
        return readlinkat(folder, "HEAD", start, sizeof(start)) >= 5 && memcmp(start, "refs/", 5) == 0;
    if (fd < 0)
        return fd == -EACCES;
    ssize_t n = read(fd, start, sizeof(start));
    return n > 0 && git_head_is_valid((Str){start, (size_t)n});
}

static bool has(int folder, const char *name) {
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool git_head_would_activate(const char *path) {
    _free_ char *name = file_name_fold(str_from(strrchr(path, '/') + 1)), *copy = xstrdup(path);
    if (!streq(name, "head"))
        return false;
    _close_ int folder = open_at(AT_FDCWD, dirname(copy), O_PATH | O_DIRECTORY, 0);
    if (folder < 0)
        return folder != -ENOENT;

    /* The filesystem knows best which spellings it takes for these. */
    FOR_EACH(entry, layout)
        if (entry->part != GIT_HEAD && entry->part != GIT_DATA && entry->part != GIT_LOG &&
            has(folder, entry->pattern))
            return true;
    return false;
}

typedef struct {
    GitPart part;     /* so far */
    bool is_strict;   /* the folder is certain to be git's, so it has no ordinary files */
    bool has_met_git; /* at some folder on the way, whatever the part is */
} Descent;

/* Below refs/ or objects/, names that are each harmless could together form a new git directory. */
static bool completes_git_dir(int folder, const char *name) {
    if (streq(name, "objects") || streq(name, "commondir"))
        return has_head(folder);
    return streq(name, "head") && (has(folder, "objects") || has(folder, "commondir"));
}

/* `rest` is the path from `folder` on, and `name` its folded first part. */
static void descend(Descent *descent, int folder, const char *name, Str rest, bool is_folder) {
    GitPart above = descent->part;
    bool is_last = !str_has(rest, '/');
    if (streq(name, ".git")) {
        *descent = (Descent){above == GIT_NONE ? GIT_DOT_GIT : GIT_UNKNOWN, true, true};
    } else if (above != GIT_NONE && above != GIT_DOT_GIT && above != GIT_NESTED) {
        if (completes_git_dir(folder, name))
            descent->part = GIT_CONTROL;
    } else if (above == GIT_DOT_GIT || has_head(folder) || (above == GIT_NESTED && is_last && !is_folder)) {
        GitPart part = look_up(rest, is_folder);
        descent->part = part == GIT_UNKNOWN && !descent->is_strict ? GIT_NONE : part;
        descent->is_strict |= part == GIT_NESTED;
        descent->has_met_git = true;
    }
}

static Descent descend_to(const char *path, bool is_folder) {
    Descent descent = {};
    _close_ int folder = open_at(AT_FDCWD, "/", O_PATH, 0);
    for (Str rest = str_skip(str_from(path), 1), part, below; rest.len > 0; rest = below) {
        str_cut(rest, '/', &part, &below);
        _free_ char *name = str_dup(part), *folded = file_name_fold(part);
        descend(&descent, folder, folded, rest, is_folder);

        int next = open_at(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
        fd_close(&folder);
        folder = next;

        /* The host's ".git" is a file or a link, which says that its git directory is elsewhere. */
        if (descent.part == GIT_DOT_GIT && below.len > 0 && next == -ENOTDIR)
            return (Descent){GIT_UNKNOWN, .has_met_git = true};
    }
    return descent;
}

GitPart git_part_of(const char *path, bool is_folder) {
    return descend_to(path, is_folder).part;
}

/* Writing the previous entry can have given its own folder a HEAD, but no folder above that. */
GitPart git_part_of_next(char **plain_folder, const char *path, bool is_folder) {
    const char *leaf = strrchr(path, '/') + 1;
    _free_ char *previous = TAKE(*plain_folder), *folder = str_dup((Str){path, (size_t)(leaf - path)}),
                *name = file_name_fold(str_from(leaf)), *head = xasprintf("%sHEAD", folder);
    bool is_plain = previous && streq(previous, folder) && !streq(name, ".git") && !has(AT_FDCWD, head) &&
                    errno == ENOENT;
    Descent descent = is_plain ? (Descent){} : descend_to(path, is_folder);
    if (!descent.has_met_git)
        *plain_folder = TAKE(folder);
    return descent.part;
}
