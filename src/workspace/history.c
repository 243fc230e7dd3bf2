#include "workspace/history.h"

#include <fnmatch.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/sudo.h"
#include "copy/git_config.h"
#include "protocol/workspace.h"

#define MAX_TEXT (64 * MIB)

/* The repository's settings that would not be true, or would not work, in the guest. */
static const char *const host_keys[] = {
    "core.repositoryformatversion", "core.bare",    "core.worktree", "core.ignorecase", "core.excludesfile",
    "core.attributesfile",          "extensions.*", "include*",      "filter.*",        "*.gpgsign"};

/* The user's global settings that the guest needs, to commit and to see the same files as changed. */
static const char *const global_keys[] = {"user.name", "user.email", "core.autocrlf", "core.eol"};

/* The user's settings come later, and so replace these. */
#define DEFAULT_SETTINGS                                                    \
    "[user]\n\tname = Airlock\n\temail = airlock@localhost\n"               \
    "[filter \"lfs\"]\n\tclean = sh " WORKSPACE_STORE "/lfs-filter clean\n" \
    "\tsmudge = sh " WORKSPACE_STORE "/lfs-filter smudge\n"

static bool key_is_among(const char *key, const char *const *patterns, size_t count) {
    FOR_EACH_OF(pattern, patterns, count)
        if (fnmatch(*pattern, key, 0) == 0)
            return true;
    return false;
}

/* Returns 1 for a partial clone. */
static int write_config(const Repository *repository, const char *git_dir, Error *err) {
    _buf_ Buf all = {}, kept = {}, file = {};
    bool is_partial = false;
    TRY(git_run(repository_git(repository), ARGV("config", "--list", "--show-scope", "-z"), &all, err));
    Str rest = buf_str(&all), scope, setting, name, value;
    while (str_next(&rest, '\0', &scope) && str_next(&rest, '\0', &setting)) {
        str_cut(setting, '\n', &name, &value);
        _free_ char *key = str_dup(name);
        bool is_own = str_equal(scope, STR("local")) || str_equal(scope, STR("worktree"));
        is_partial |= fnmatch("remote.*.promisor", key, 0) == 0;
        if (is_own ? !key_is_among(key, host_keys, COUNT(host_keys))
                   : key_is_among(key, global_keys, COUNT(global_keys))) {
            buf_append(&kept, setting);
            buf_append(&kept, STR("\0"));
        }
    }

    buf_printf(&file, "[core]\n\trepositoryformatversion = %d\n\tbare = false\n%s" DEFAULT_SETTINGS,
               repository->is_sha256, repository->is_sha256 ? "[extensions]\n\tobjectformat = sha256\n" : "");
    git_config_write_public(buf_str(&kept), &file);
    return write_in_folder(git_dir, "config", buf_str(&file), err) ?: is_partial;
}

static int write_symbolic_ref(const char *git_dir, Str name, Str target, Error *err) {
    _free_ char *file = str_dup(name), *folder = xasprintf("%s/%s", git_dir, file),
                *text = xasprintf("ref: %.*s\n", (int)target.len, target.ptr);
    *strrchr(folder, '/') = '\0';
    make_folders(folder, 0755);
    return write_in_folder(git_dir, file, str_from(text), err);
}

static int write_refs(const Repository *repository, const char *git_dir, Error *err) {
    _buf_ Buf listing = {}, packed = {};
    TRY(git_run(repository_git(repository),
                ARGV("for-each-ref", "--format=%(objectname) %(refname) %(symref)", "refs/heads",
                     "refs/remotes", "refs/tags"),
                &listing, err));
    for (Str rest = buf_str(&listing), line, id, name, target; str_next(&rest, '\n', &line);) {
        str_cut(line, ' ', &id, &line);
        str_cut(line, ' ', &name, &target);
        if (target.len > 0)
            TRY(write_symbolic_ref(git_dir, name, target, err));
        else
            buf_printf(&packed, "%.*s %.*s\n", STR_ARG(id), (int)name.len, name.ptr);
    }
    TRY(write_in_folder(git_dir, "packed-refs", buf_str(&packed), err));

    _free_ char *branch = NULL, *detached = xasprintf("%s\n", repository->head.hex);
    int r =
        git_run_for_line(repository_git(repository), ARGV("symbolic-ref", "--quiet", "HEAD"), &branch, err);
    if (r < 0)
        return r == -EIO ? write_in_folder(git_dir, "HEAD", str_from(detached), err) : r;
    return write_symbolic_ref(git_dir, STR("HEAD"), str_from(branch), err);
}

/* The index says what is staged, and the others let a task finish a merge or keep to a sparse checkout. */
static int copy_state(const Repository *repository, const char *git_dir, Error *err) {
    _free_ char *own = NULL;
    _strv_ Strv present = {}, names = {};
    TRY(git_run_for_line(repository_git(repository), ARGV("rev-parse", "--absolute-git-dir"), &own, err));
    STRV_ADD(&names, "index", "MERGE_HEAD", "info/sparse-checkout");
    list_folder(AT_FDCWD, own, &present);
    FOR_EACH_OF(name, present.items, present.count)
        if (fnmatch("sharedindex.*", *name, 0) == 0)
            STRV_ADD(&names, *name);

    FOR_EACH_OF(name, names.items, names.count) {
        _free_ char *from = xasprintf("%s/%s", own, *name), *to = xasprintf("%s/%s", git_dir, *name);
        int r = path_exists(from) ? copy_file(from, to, 0644) : 0;
        if (r < 0)
            return fail_code(err, r, "cannot copy %.200s", from);
    }
    return 0;
}

int history_write_pack(GitRepository from, const char *const *options, Str input, const char *git_dir,
                       Error *err) {
    _strv_ Strv argv = {};

    /* Deltas that exist are reused. A search for more would take longer than sending the bytes. */
    STRV_ADD(&argv, "pack-objects", "--quiet", "--non-empty", "--window=0", "--delta-base-offset");
    strv_extend(&argv, options);
    strv_addf(&argv, "%s/objects/pack/pack", git_dir);
    from.is_unlimited = true;
    return git_run_with(from, (const char *const *)argv.items, (Subprocess){.input = input}, err);
}

char *history_find_pack(const char *git_dir) {
    _free_ char *folder = xasprintf("%s/objects/pack", git_dir);
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, folder, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        Str stem = str_from(*name);
        if (str_strip_suffix(&stem, STR(".pack")))
            return xasprintf("%s/%.*s", folder, STR_ARG(stem));
    }
    return NULL;
}

static int write_objects(const Repository *repository, const char *git_dir, Error *err) {
    _free_ char *merged = xasprintf("%s/MERGE_HEAD", git_dir),
                *alternates = xasprintf("%s/objects/info/alternates", git_dir);
    _buf_ Buf commits = {};
    read_file(AT_FDCWD, merged, MAX_TEXT, &commits);
    TRY(git_dir_borrow_objects(git_dir, repository_git(repository), err));
    TRY(history_write_pack((GitRepository){git_dir, .is_scratch = true},
                           ARGV("--all", "--indexed-objects", "--missing=allow-any"), buf_str(&commits),
                           git_dir, err));
    return unlink(alternates) < 0 ? fail_errno(err, "cannot remove %s", alternates) : 0;
}

/* With `only_unanchored`, the file is in a folder above, and only its patterns for any depth are of use. */
static void append_patterns(const char *path, bool only_unanchored, Buf *out) {
    _buf_ Buf text = {};
    read_file(AT_FDCWD, path, MAX_TEXT, &text);
    Str rest = buf_str(&text), line;
    str_strip_prefix(&rest, STR("\xef\xbb\xbf"));
    while (str_next(&rest, '\n', &line)) {
        str_strip_suffix(&line, STR("\r"));
        Str name = line;
        str_strip_prefix(&name, STR("!"));
        str_strip_suffix(&name, STR("/"));
        if (line.len > 0 && line.ptr[0] != '#' &&
            (!only_unanchored || !str_has(name, '/') || str_strip_prefix(&name, STR("**/"))))
            buf_printf(out, "%.*s\n", (int)line.len, line.ptr);
    }
}

static char *global_excludes_path(GitRepository git) {
    char *path = NULL;
    if (git_run_for_line(git, ARGV("config", "--type=path", "core.excludesFile"), &path, NULL) == 0)
        return path;
    _free_ char *home = caller_home();
    const char *settings = getenv_nonempty("XDG_CONFIG_HOME");
    return settings ? xasprintf("%s/git/ignore", settings) : xasprintf("%s/.config/git/ignore", home ?: "");
}

void history_append_excludes(const char *folder, Buf *out) {
    _free_ char *top = repository_find_top(folder), *local = NULL,
                *git_dir = top ? xasprintf("%s/.git", top) : xstrdup(GIT_NO_REPOSITORY);
    const GitRepository git = {git_dir, top};
    _free_ char *global = global_excludes_path(git);
    append_patterns(global, false, out);
    if (!top)
        return;
    if (git_run_for_line(git, ARGV("rev-parse", "--path-format=absolute", "--git-path", "info/exclude"),
                         &local, NULL) == 0)
        append_patterns(local, !streq(top, folder), out);
    for (const char *slash = folder + strlen(top); slash && *slash; slash = strchr(slash + 1, '/')) {
        _free_ char *above = xasprintf("%.*s/.gitignore", (int)(slash - folder), folder);
        append_patterns(above, true, out);
    }
}

int history_stage(const Repository *repository, const char *git_dir, Error *err) {
    _buf_ Buf excludes = {};
    TRY(write_refs(repository, git_dir, err));
    TRY(copy_state(repository, git_dir, err));
    TRY(write_objects(repository, git_dir, err));
    history_append_excludes(repository->top, &excludes);
    TRY(write_in_folder(git_dir, "info/exclude", buf_str(&excludes), err));

    /* This comes last, so that the host's git never reads it. */
    bool is_partial = TRY(write_config(repository, git_dir, err));
    _free_ char *pack = history_find_pack(git_dir), *mark = xasprintf("%s.promisor", pack ?: "");
    return is_partial && pack ? write_in_folder("", mark + 1, STR(""), err) : 0;
}
