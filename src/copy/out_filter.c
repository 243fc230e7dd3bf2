#include "copy/out_filter.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "copy/file_name.h"
#include "copy/git.h"
#include "copy/git_config.h"
#include "copy/git_dir.h"
#include "copy/links.h"

#define UNCHECKED ".unchecked"

enum {
    MAX_INDEXES = 10000
};

static bool is_absent(const char *path) {
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT;
}

/* Whether the host has the same entry already. A config also counts if it is just what a copy in makes of the
 * host's. */
static bool is_unchanged(const TarEntry *entry, GitPart part) {
    _buf_ Buf present = {}, public = {};
    struct stat status;
    if (lstat(entry->path, &status) < 0 || (status.st_mode & S_IFMT) != entry->type)
        return false;
    if (entry->target) {
        char *target = buf_reserve(&present, PATH_MAX);
        ssize_t length = readlink(entry->path, target, PATH_MAX);
        return length > 0 && str_equal((Str){target, (size_t)length}, str_from(entry->target));
    }
    if (!entry->has_content || read_file(AT_FDCWD, entry->path, TAR_MAX_CONTENT, &present) < 0)
        return false;
    if (str_equal(buf_str(&present), buf_str(&entry->content)))
        return true;

    buf_clear(&present);
    if (part != GIT_CONFIG || git_config_read(entry->path, &present, NULL) < 0)
        return false;
    git_config_write_public(buf_str(&present), &public);
    return str_equal(buf_str(&public), buf_str(&entry->content));
}

/* Does not report what the user will not miss: unchanged files, and git's sample hooks. */
static int leave_out(CopyOutFilter *filter, const TarEntry *entry, GitPart part) {
    Str path = str_from(entry->path);
    bool is_sample = part == GIT_CONTROL && str_strip_suffix(&path, STR(".sample"));
    if (entry->type != S_IFDIR && !is_sample && !is_unchanged(entry, part))
        left_out_add(&filter->left_out, entry->path);
    return TAR_LEAVE_OUT;
}

/* A guest's config never comes back. But git cannot read a new repository in SHA-256 or reftable format
 * without one, so that gets a minimal config. */
static int judge_config(CopyOutFilter *filter, TarEntry *entry) {
    _buf_ Buf format = {};
    leave_out(filter, entry, GIT_CONFIG);
    if (!is_absent(entry->path) || !git_config_write_format(buf_str(&entry->content), &format))
        return TAR_LEAVE_OUT;
    buf_clear(&entry->content);
    buf_move(&entry->content, &format);
    return TAR_PASS_CONTENT;
}

static int judge_index(CopyOutFilter *filter, TarEntry *entry) {
    if (filter->indexes.count == MAX_INDEXES || strlen(entry->path) + strlen(UNCHECKED) >= PATH_MAX)
        return leave_out(filter, entry, GIT_INDEX);
    STRV_ADD(&filter->indexes, entry->path);
    entry->suffix = UNCHECKED;
    return TAR_PASS;
}

static bool may_write(const TarEntry *entry, GitPart part) {
    bool is_valid_head = entry->has_content && git_head_is_valid(buf_str(&entry->content));
    switch (part) {
    case GIT_NONE:
        return entry->type == S_IFDIR || (entry->has_content && !is_valid_head) ||
               !git_head_would_activate(entry->path);
    case GIT_DOT_GIT:
    case GIT_NESTED:
        return entry->type == S_IFDIR;
    case GIT_HEAD:
        return is_valid_head;
    case GIT_OBJECT:
    case GIT_DATA:
    case GIT_LOG:
        return entry->type != S_IFLNK;
    case GIT_BASE:
        return entry->type == S_IFREG && is_absent(entry->path);
    default:
        return false;
    }
}

static int judge(CopyOutFilter *filter, TarEntry *entry) {
    if (entry->is_named && entry->type == S_IFREG)
        return TAR_PASS;

    /* A hard link to one of the host's own files, such as .env, would give it a name that git does not
     * ignore, and the next copy in would send it. */
    GitPart part = git_part_of_next(&filter->plain_folder, entry->path, entry->type == S_IFDIR);
    bool is_covered = autorun_covers(&filter->autorun, entry->path, entry->type);
    if (is_covered || entry->is_stray_link || private_list_covers(entry->path))
        return leave_out(filter, entry, part);
    if (part == GIT_CONFIG && entry->has_content)
        return judge_config(filter, entry);
    if (part == GIT_INDEX && entry->type == S_IFREG && !entry->is_hard_link)
        return judge_index(filter, entry);
    return may_write(entry, part) ? TAR_PASS : leave_out(filter, entry, part);
}

int copy_out_judge(void *context, TarEntry *entry, Error *err) {
    CopyOutFilter *filter = context;
    if (entry->is_named && entry->type == S_IFLNK)
        TRY(link_check_target(entry->path, entry->target, err));
    int verdict = judge(filter, entry);
    if (verdict != TAR_LEAVE_OUT)
        private_files_expect(&filter->private_files, entry);
    return verdict;
}

static bool stays_in_work_tree(Str path) {
    for (bool has_more = true; has_more;) {
        Str part;
        has_more = str_cut(path, '/', &part, &path);
        _free_ char *name = file_name_fold(part);
        if (!*name || streq(name, "..") || streq(name, ".git"))
            return false;
    }
    return true;
}

/* Git trusts its index: `git restore .` would write to "../x" or ".git/hooks/x" if that named them. */
static bool index_is_safe(const char *index) {
    _free_ char *copy = xstrdup(index);
    _buf_ Buf listing = {};
    if (git_run((GitRepository){dirname(copy), "/", index}, ARGV("ls-files", "-z"), &listing, NULL) < 0)
        return false;
    for (Str rest = buf_str(&listing), path; str_next(&rest, '\0', &path);)
        if (!stays_in_work_tree(path))
            return false;
    return true;
}

void copy_out_filter_finish(CopyOutFilter *filter) {
    for (size_t i = 0; i < filter->indexes.count; i++) {
        const char *index = filter->indexes.items[i];
        _free_ char *unchecked = xasprintf("%s" UNCHECKED, index);
        if (index_is_safe(unchecked) && rename(unchecked, index) == 0)
            continue;
        unlink(unchecked);
        left_out_add(&filter->left_out, index);
    }
    left_out_report(&filter->left_out, "what a tool here could run unasked");
    private_files_finish(&filter->private_files);
}

void copy_out_filter_free(CopyOutFilter *filter) {
    autorun_free(&filter->autorun);
    free(filter->plain_folder);
    strv_free(&filter->indexes);
    left_out_free(&filter->left_out);
    private_files_free(&filter->private_files);
}
