#include "copy/in_filter.h"

#include <libgen.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "copy/git.h"
#include "copy/git_config.h"
#include "copy/git_dir.h"

#define MAX_LOG (256 * MIB)
#define MAX_PRIVATE_LIST (256 * MIB)

static bool folder_has(const char *folder, const char *name) {
    _free_ char *path = xasprintf("%s/%s", folder, name);
    return path_exists(path);
}

/* Notes what git ignores in `below`, which is a path from the top of the work tree. */
static int list_ignored(CopyInFilter *filter, GitRepository repository, const char *below, Error *err) {
    _free_ char *pathspec = xasprintf(":(literal)%s", below);
    _buf_ Buf listing = {};
    TRY(git_run(
        repository,
        ARGV("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--", pathspec),
        &listing, err));
    for (Str rest = buf_str(&listing), name; str_next(&rest, '\0', &name);) {
        str_strip_suffix(&name, STR("/"));
        _free_ char *path = xasprintf("%s/%.*s", streq(repository.work_tree, "/") ? "" : repository.work_tree,
                                      (int)name.len, name.ptr);
        json_object_set_new_nocheck(filter->ignored, path, json_true());
    }
    return 0;
}

static int read_work_tree(CopyInFilter *filter, const char *top, const char *folder, Error *err) {
    _free_ char *git_dir = xasprintf("%s/.git", top), *below = xasprintf("./%s", folder + strlen(top));
    const GitRepository repository = {git_dir, top};
    _buf_ Buf unused = {};

    /* Whoever names an ignored folder, such as node_modules, wants what is in it. */
    if (!streq(top, folder) && git_run(repository, ARGV("check-ignore", "--", below), &unused, NULL) == 0)
        return 0;
    return list_ignored(filter, repository, below, err);
}

/* A project keeps its .gitignore when it is unpacked from an archive. Git needs an empty repository to read
 * that. */
static int read_without_repository(CopyInFilter *filter, const char *folder, Error *err) {
    char git_dir[] = "/tmp/airlock-git-XXXXXX";
    _buf_ Buf unused = {};
    if (!mkdtemp(git_dir))
        return fail_errno(err, "cannot make a folder in /tmp");
    const GitRepository repository = {git_dir, folder};
    int r = git_run(repository, ARGV("init", "--template="), &unused, err)
                ?: list_ignored(filter, repository, ".", err);
    remove_tree(AT_FDCWD, git_dir);
    return r;
}

/* Tools such as venv make git ignore a folder by putting a .gitignore of just "*" in it. */
static bool ignores_itself(const char *folder) {
    _free_ char *path = xasprintf("%s/.gitignore", folder);
    _buf_ Buf text = {};
    bool has_star = false;
    read_file(AT_FDCWD, path, 4 * KIB, &text);
    for (Str rest = buf_str(&text), line; str_next(&rest, '\n', &line);) {
        str_strip_suffix(&line, STR("\r"));
        if (str_equal(line, STR("*")))
            has_star = true;
        else if (line.len > 0 && line.ptr[0] != '#')
            return false;
    }
    return has_star;
}

static bool is_covered(const CopyInFilter *filter, const char *path) {
    size_t length = filter->covered ? strlen(filter->covered) : 0;
    return length > 0 && strncmp(path, filter->covered, length) == 0 && path[length] == '/';
}

/* Returns 1 if the rules for all of `folder` have now been read. Repositories inside it have their own. */
static int read_rules(CopyInFilter *filter, const char *folder, bool is_named, Error *err) {
    if (TRY(git_is_work_tree(folder, err)))
        return read_work_tree(filter, folder, folder, err) ?: 1;
    if (is_named && ignores_itself(folder))
        return 1;

    _free_ char *above = xstrdup(folder);
    while (is_named && !streq(above, "/"))
        if (TRY(git_is_work_tree(dirname(above), err)))
            return read_work_tree(filter, above, folder, err) ?: 1;
    if (is_covered(filter, folder) || !folder_has(folder, ".gitignore"))
        return 0;
    return read_without_repository(filter, folder, err) ?: 1;
}

static int read_private_list(CopyInFilter *filter, const char *folder, Error *err) {
    _free_ char *list = xasprintf("%s/" PRIVATE_LIST, folder);
    _buf_ Buf text = {};
    if (!path_exists(list))
        return 0;
    int r = read_file(AT_FDCWD, list, MAX_PRIVATE_LIST, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read %.200s", list);
    json_object_set_new_nocheck(filter->ignored, list, json_true());
    for (Str rest = buf_str(&text), name; str_next(&rest, '\n', &name);) {
        str_strip_suffix(&name, STR("\r"));
        _free_ char *path = xasprintf("%s/%.*s", folder, (int)name.len, name.ptr);
        json_object_set_new_nocheck(filter->ignored, path, json_true());
    }
    return 0;
}

int copy_in_enter_folder(CopyInFilter *filter, const char *folder, bool is_named, Error *err) {
    if (!filter->ignored)
        filter->ignored = json_object();
    TRY(read_private_list(filter, folder, err));
    int r = read_rules(filter, folder, is_named, err);
    if (r < 0)
        return fail_context(err, r, "cannot tell what git ignores in %.200s", folder);
    if (r > 0 && !is_covered(filter, folder)) {
        free(filter->covered);
        filter->covered = xstrdup(folder);
    }
    return TAR_PASS;
}

/* Git may list the named folder itself, if it ignores all that is in it. */
bool copy_in_is_ignored(const CopyInFilter *filter, const char *path) {
    return json_object_get(filter->ignored, path) ||
           json_object_getn(filter->ignored, path, (size_t)(strrchr(path, '/') - path));
}

/* A config is always rewritten from its settings, since a comment may hold a token too. */
static int clean_config(CopyInFilter *filter, TarEntry *entry, Error *err) {
    _buf_ Buf settings = {};
    int r = git_config_read(entry->path, &settings, err);
    if (r < 0)
        return fail_context(err, r, "cannot look for credentials in %.200s", entry->path);
    if (git_config_write_public(buf_str(&settings), &entry->content))
        left_out_add(&filter->credentials, entry->path);
    return TAR_PASS_CONTENT;
}

/* The reflog has the command line of each `git pull`. */
static int clean_log(CopyInFilter *filter, TarEntry *entry, Error *err) {
    _buf_ Buf text = {};
    int r = read_file(AT_FDCWD, entry->path, MAX_LOG, &text);
    if (r < 0)
        return fail_code(err, r, "cannot look for credentials in %.200s", entry->path);
    if (!urls_strip_credentials(buf_str(&text), &entry->content))
        return TAR_PASS;
    left_out_add(&filter->credentials, entry->path);
    return TAR_PASS_CONTENT;
}

int copy_in_judge(void *context, TarEntry *entry, Error *err) {
    CopyInFilter *filter = context;
    bool is_folder = entry->type == S_IFDIR;
    if (entry->is_named && !is_folder)
        return TAR_PASS;

    GitPart part = git_part_of(entry->path, is_folder);
    if (!entry->is_named && (part == GIT_UNKNOWN || copy_in_is_ignored(filter, entry->path))) {
        left_out_add(&filter->files, entry->path);
        return TAR_LEAVE_OUT;
    }
    if (is_folder && part == GIT_NONE)
        return copy_in_enter_folder(filter, entry->path, entry->is_named, err);
    if (entry->type == S_IFREG && part == GIT_CONFIG)
        return clean_config(filter, entry, err);
    if (entry->type == S_IFREG && part == GIT_LOG)
        return clean_log(filter, entry, err);
    return TAR_PASS;
}

void copy_in_filter_report(CopyInFilter *filter) {
    left_out_report(&filter->files, "what git ignores");
    left_out_report(&filter->credentials, "the credentials and private settings in");
}

void copy_in_filter_free(CopyInFilter *filter) {
    json_decref(filter->ignored);
    free(filter->covered);
    left_out_free(&filter->files);
    left_out_free(&filter->credentials);
}
