#include "workspace/branch.h"

#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "protocol/workspace.h"
#include "workspace/checkout.h"
#include "workspace/merge.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:"

enum {
    MAX_COMMITS = 1000,
    MAX_MESSAGE = 1 * MIB,
};

/* The new branch of one repository. Its `prefix` is that of a submodule's paths in the workspace. */
typedef struct {
    const TaskResult *result;
    Screen *screen;
    const char *name;
    Repository repository;
    const char *subfolder; /* that the workspace is of the repository: empty, or ending with a slash */

    GitId head;        /* the user's commit that the task began at; may be empty */
    GitId start;       /* the last of the user's commits on the branch */
    GitId tip;         /* so far */
    json_t *committed; /* a listing of `head` */
    json_t *filters;   /* the name of the filter or conversion of each path that has one */
    Buf entries;       /* of the last commit */

    /* Sets of paths in the workspace, which only the outermost branch has. */
    json_t *sparse;       /* the files that a sparse checkout leaves out */
    json_t *kept;         /* those, and the user's files whose changes were rejected */
    json_t *kept_folders; /* the folders above any of them */
} Branch;

static void branch_free(Branch *branch) {
    repository_free(&branch->repository);
    json_decref(branch->committed);
    json_decref(branch->filters);
    buf_free(&branch->entries);
    json_decref(branch->sparse);
    json_decref(branch->kept);
    json_decref(branch->kept_folders);
}

static GitRepository user_git(const Branch *branch) {
    return (GitRepository){branch->repository.git_dir, branch->repository.top, .as_owner = true};
}

/* The path in the branch's repository of one in the workspace. */
static char *own_path(const Branch *branch, const char *path) {
    return xasprintf("%s%s", branch->subfolder, path + strlen(branch->repository.prefix));
}

static int check_name(const Branch *branch, Error *err) {
    _free_ char *ref = xasprintf("refs/heads/%s", branch->name);
    if (*branch->name == '-' || streq(branch->name, "HEAD") ||
        git_run(user_git(branch), ARGV("check-ref-format", ref), NULL, NULL) < 0)
        return fail(err, -EINVAL, "\"%.100s\" cannot name a branch; see `git help check-ref-format`",
                    branch->name);

    /* Creating the branch that an empty repository is on would change what its work tree is compared with. */
    _free_ char *current = NULL;
    git_run_for_line(user_git(branch), ARGV("symbolic-ref", "--quiet", "HEAD"), &current, NULL);
    if (streq(current ?: "", ref) ||
        git_run(user_git(branch), ARGV("show-ref", "--verify", ref), NULL, NULL) == 0)
        return fail(err, -EEXIST, "%.200s has a branch %.100s already; choose another name",
                    branch->repository.top, branch->name);
    return 0;
}

/* Asks the user's own attributes, as they are in the work tree now. */
static int find_filters(Branch *branch, const Diff *changes, Error *err) {
    _buf_ Buf paths = {}, answers = {};
    ARRAY_FOR_EACH(change, &changes->files) {
        _free_ char *path = own_path(branch, change->path);
        buf_append(&paths, (Str){path, strlen(path) + 1});
    }
    TRY(git_run_with(user_git(branch),
                     ARGV("check-attr", "-z", "--stdin", "ident", "working-tree-encoding", "filter"),
                     (Subprocess){.input = buf_str(&paths), .output = &answers}, err));
    Str rest = buf_str(&answers), path, attribute, value;
    while (str_next(&rest, '\0', &path) && str_next(&rest, '\0', &attribute) && str_next(&rest, '\0', &value))
        if (!str_equal(value, STR("unspecified")) && !str_equal(value, STR("unset")))
            json_object_setn_new_nocheck(branch->filters, path.ptr, path.len, json_lossy(value));
    return 0;
}

/* Stores a file as `git add` would: with the user's line ends, LFS and encryption. */
static int convert(const Branch *branch, const char *path, FileVersion *version, Error *err) {
    if (!version_is_file(version) ||
        (!json_object_get(branch->filters, path) && !str_has(version->content, '\r')))
        return 0;
    return git_run_for_id(user_git(branch), ARGV("hash-object", "-w", "--stdin", "--path", path),
                          version->content, &version->id, err);
}

/* A commit has only the pointer to an LFS file. Passing the file through the user's filter stores it here. */
static int fetch_lfs_object(const Branch *branch, const char *path, Str pointer, Error *err) {
    GitId id;
    if (!str_strip_prefix(&pointer, STR(LFS_POINTER)) || !git_id_parse(str_head(pointer, 64), &id))
        return 0;
    _free_ char *object =
        xasprintf(WORKSPACE_PATH "/.git/lfs/objects/%.2s/%.2s/%s", id.hex, id.hex + 2, id.hex);
    _close_ int fd = result_download(branch->result, object, err);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    return git_run_with(user_git(branch), ARGV("hash-object", "--stdin", "--path", path),
                        (Subprocess){.input_fd = &fd}, err);
}

static void keep(Branch *branch, const char *path) {
    json_object_set_new_nocheck(branch->kept, path, json_true());
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        json_object_setn_new_nocheck(branch->kept_folders, path, (size_t)(slash - path), json_true());
}

/* To make way for a file, git silently drops one that is above or below it. */
static bool displaces_kept(const Branch *branch, const char *path) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        if (json_object_getn(branch->kept, path, (size_t)(slash - path)))
            return true;
    return json_object_get(branch->kept_folders, path);
}

static bool is_on_disk(const Branch *branch, const char *path) {
    _free_ char *whole = xasprintf("%s/%s", branch->screen->top, path);
    struct stat status;
    return lstat(whole, &status) == 0 && !S_ISDIR(status.st_mode);
}

/* Each entry is "TAG PATH", and the tag is S for skip-worktree. */
static int find_sparse(Branch *branch, Error *err) {
    _buf_ Buf entries = {};
    TRY(git_run(user_git(branch), ARGV("ls-files", "-z", "-t"), &entries, err));
    for (Str rest = buf_str(&entries), entry; str_next(&rest, '\0', &entry);) {
        if (!str_strip_prefix(&entry, STR("S ")) || !str_strip_prefix(&entry, str_from(branch->subfolder)))
            continue;
        _free_ char *path = str_dup(entry);
        if (is_on_disk(branch, path))
            continue;
        json_object_set_new_nocheck(branch->sparse, path, json_true());
        keep(branch, path);
    }
    return 0;
}

static void hold_displacing(Branch *branch, Diff *changes) {
    size_t n_passed = 0;
    ARRAY_FOR_EACH(change, &changes->files) {
        if (change->after.mode && displaces_kept(branch, change->path))
            screen_report(branch->screen, change->path, OUTCOME_HELD,
                          "it would take the place of a file that stays");
        else
            changes->files.items[n_passed++] = *change;
    }
    changes->files.count = n_passed;
}

/* Gives the changes that may go on the branch. `from` is the base, or the parent of one of the task's
 * commits. */
static int screen_changes(Branch *branch, const char *from, const char *to, Diff *ret, Error *err) {
    Screen *screen = branch->screen;
    bool is_from_base = streq(from, branch->result->base.hex);
    TRY(scratch_diff(branch->result->scratch, from, to, NULL, ret, err));
    TRY(scratch_load_contents(branch->result->scratch, ret, err));
    size_t n_passed = 0;
    ARRAY_FOR_EACH(change, &ret->files) {
        /* A submodule's commit is only in the guest. Its files are among the changes from the base. */
        bool is_submodule = change->before.mode == MODE_SUBMODULE || change->after.mode == MODE_SUBMODULE;
        if (!is_submodule && screen_is_safe(screen, change) && TRY(screen_has_consent(screen, change, err)))
            ret->files.items[n_passed++] = *change;
        else if (change->before.mode && (is_from_base || json_object_get(branch->committed, change->path)))
            keep(branch, change->path);
    }
    ret->files.count = n_passed;
    hold_displacing(branch, ret);
    return 0;
}

/* `details` are the lines of a commit from its author on. */
static int add_commit(Branch *branch, const GitId *tree, Str details, Error *err) {
    _buf_ Buf text = {};
    buf_printf(&text, "tree %s\n", tree->hex);
    if (*branch->tip.hex)
        buf_printf(&text, "parent %s\n", branch->tip.hex);
    text_append_printable(&text, details);
    return git_run_for_id(branch->result->scratch->git, ARGV("hash-object", "-t", "commit", "-w", "--stdin"),
                          buf_str(&text), &branch->tip, err);
}

static int read_details(const Scratch *scratch, const char *commit, Buf *details, Error *err) {
    _buf_ Buf text = {};
    TRY(git_run(scratch->git, ARGV("cat-file", "commit", commit), &text, err));
    Str rest = buf_str(&text), line, word, value;
    if (rest.len > MAX_MESSAGE)
        return fail(err, -EFBIG, "the message of the commit %s is over 1 MiB; shorten it in the sandbox",
                    commit);
    while (str_next(&rest, '\n', &line) && line.len > 0)
        if (str_cut(line, ' ', &word, &value) &&
            (str_equal(word, STR("author")) || str_equal(word, STR("committer"))))
            buf_append(details, (Str){line.ptr, line.len + (rest.ptr > line.ptr + line.len)});
    buf_append(details, STR("\n"));
    buf_append(details, rest);
    return 0;
}

static int copy_commit(Branch *branch, const char *parent, const char *commit, Error *err) {
    const Scratch *scratch = branch->result->scratch;
    _diff_ Diff changes = {};
    _buf_ Buf entries = {}, details = {};
    TRY(screen_changes(branch, parent, commit, &changes, err));
    TRY(find_filters(branch, &changes, err));
    ARRAY_FOR_EACH(change, &changes.files) {
        const char *filter = json_text(branch->filters, change->path);
        if (streq(filter, "lfs"))
            TRY(fetch_lfs_object(branch, change->path, change->after.content, err));
        if (*filter)
            TRY(convert(branch, change->path, &change->after, err));
        git_append_entry(&entries, &change->after, change->path);
    }
    GitId tree;
    TRY(git_write_tree(scratch, branch->tip.hex, buf_str(&entries), &tree, err));
    TRY(read_details(scratch, commit, &details, err));
    return add_commit(branch, &tree, buf_str(&details), err);
}

/* A merge becomes an ordinary commit. If the task rewrote the user's commits, the branch starts before them.
 */
static int copy_commits(Branch *branch, Error *err) {
    const TaskResult *result = branch->result;
    _buf_ Buf listing = {};
    _free_ char *limit = xasprintf("--max-count=%d", MAX_COMMITS + 1);
    TRY(git_run(result->scratch->git,
                ARGV("rev-list", "--first-parent", "--parents", "--reverse", limit, result->tip.hex, "--not",
                     *branch->head.hex ? branch->head.hex : NULL),
                &listing, err));
    _strv_ Strv commits = {};
    GitId parent = {};
    for (Str rest = buf_str(&listing), line, commit; str_next(&rest, '\n', &line);) {
        str_cut(line, ' ', &commit, &line);
        if (commits.count == 0)
            git_id_parse(str_head(line, commit.len), &parent);
        strv_add(&commits, commit);
    }

    /* A history that the task began anew has nothing to do with the user's. */
    if (commits.count == 0 || (*branch->head.hex && !*parent.hex))
        return 0;
    if (commits.count > MAX_COMMITS)
        return fail(err, -E2BIG, "the task made over %d commits; squash them in the sandbox", MAX_COMMITS);
    branch->start = branch->tip = parent;
    if (!*parent.hex)
        TRY(git_write_tree(result->scratch, "", STR(""), &parent, err));
    for (size_t i = 0; i < commits.count; i++)
        TRY(copy_commit(branch, i > 0 ? commits.items[i - 1] : parent.hex, commits.items[i], err));
    return 0;
}

/* The commits may have changes that `diff` does not show, as the files in the sandbox no longer have them. */
static int undo_unshown(Branch *branch, Error *err) {
    const Scratch *scratch = branch->result->scratch;
    _diff_ Diff committed = {};
    json_auto_t *base = NULL;
    GitId head = branch->head;
    if (!*head.hex)
        TRY(git_write_tree(scratch, "", STR(""), &head, err));
    TRY(scratch_diff(scratch, head.hex, branch->tip.hex, NULL, &committed, err));
    TRY(git_list_tree(scratch->git, branch->result->base.hex, &base, err));
    ARRAY_FOR_EACH(file, &committed.files) {
        const FileVersion given = listed_version(base, file->path);

        /* The base lacks the files that the user had deleted, but also those that were not sent. */
        bool is_users =
            given.mode == file->after.mode &&
            (given.mode ? streq(given.id.hex, file->after.id.hex)
                        : !json_object_get(branch->sparse, file->path) && !is_on_disk(branch, file->path));
        if (!is_users || file->before.mode == MODE_SUBMODULE)
            git_append_entry(&branch->entries, &file->before, file->path);
    }
    return 0;
}

/* Makes of `committed` what the task made of `given`. Returns 1 and changes the id of `made`, or 0 if the
 * task's changes depend on the user's. */
static int leave_out_uncommitted(const Scratch *scratch, const FileVersion *given,
                                 const FileVersion *committed, FileVersion *made, Error *err) {
    _buf_ Buf ancestor = {}, ours = {}, theirs = {}, merged = {};
    if (!version_is_file(given) || !version_is_file(committed) || !version_is_file(made) ||
        MAX(given->content.len, made->content.len) > MERGE_MAX_SIZE)
        return 0;
    TRY(git_run(scratch->git, ARGV("cat-file", "blob", given->id.hex), &ancestor, err));
    TRY(git_run(scratch->git, ARGV("cat-file", "blob", committed->id.hex), &ours, err));
    TRY(git_run(scratch->git, ARGV("cat-file", "blob", made->id.hex), &theirs, err));
    if (TRY(merge_contents(scratch, buf_str(&ancestor), buf_str(&ours), buf_str(&theirs), &merged, err)) !=
        MERGE_CLEAN)
        return 0;
    return git_run_for_id(scratch->git, ARGV("hash-object", "-w", "--stdin"), buf_str(&merged), &made->id,
                          err)
               ?: 1;
}

/* `present` is a listing of the branch so far. */
static int add_change(Branch *branch, const json_t *present, const FileDiff *change, Error *err) {
    _free_ char *path = own_path(branch, change->path);
    const FileVersion committed = listed_version(branch->committed, path),
                      now = listed_version(present, path);
    FileVersion given = change->before, made = change->after;
    bool has_uncommitted = false;
    TRY(convert(branch, path, &made, err));
    if (made.mode && given.mode && streq(now.id.hex, committed.id.hex)) {
        TRY(convert(branch, path, &given, err));
        if (!streq(given.id.hex, committed.id.hex))
            has_uncommitted =
                !TRY(leave_out_uncommitted(branch->result->scratch, &given, &committed, &made, err));
    }
    if (made.mode == given.mode && version_is_file(&made) && version_is_file(&committed))
        made.mode = committed.mode;
    git_append_entry(&branch->entries, &made, path);
    screen_report(branch->screen, change->path, has_uncommitted ? OUTCOME_MERGED : OUTCOME_APPLIED,
                  has_uncommitted ? "the branch has your uncommitted changes to it too" : NULL);
    return 0;
}

static int add_last_commit(Branch *branch, const Diff *changes, Error *err) {
    const Scratch *scratch = branch->result->scratch;
    json_auto_t *present = NULL;
    TRY(git_list_tree(scratch->git, branch->tip.hex, &present, err));
    TRY(find_filters(branch, changes, err));
    ARRAY_FOR_EACH(change, &changes->files)
        TRY(add_change(branch, present, change, err));

    GitId before, after;
    TRY(git_write_tree(scratch, branch->tip.hex, STR(""), &before, err));
    TRY(git_write_tree(scratch, branch->tip.hex, buf_str(&branch->entries), &after, err));
    if (streq(before.hex, after.hex))
        return 0;
    _free_ char *person = NULL;
    if (git_run_for_line(user_git(branch), ARGV("var", "GIT_COMMITTER_IDENT"), &person, NULL) < 0)
        person = xasprintf("Airlock <airlock@localhost> %lld +0000", (long long)time(NULL));
    const char *sandbox = json_string_value(json_object_get(branch->result->description, "name"));
    _free_ char *details = xasprintf("author %s\ncommitter %s\n\nApply the changes from the sandbox %s\n",
                                     person, person, sandbox ?: branch->result->sandbox);
    return add_commit(branch, &after, str_from(details), err);
}

/* The user's git checks the objects, as it would those of a fetch. */
static int publish(const Branch *branch, Error *err) {
    const Scratch *scratch = branch->result->scratch;
    _close_ int pack = TRY(scratch_new_file(scratch, err));
    _free_ char *ref = xasprintf("refs/heads/%s", branch->name),
                *range = xasprintf("%s\n%s%s\n", branch->tip.hex, *branch->start.hex ? "^" : "",
                                   branch->start.hex);
    TRY(git_run_with(scratch->git,
                     ARGV("pack-objects", "--revs", "--stdout", "--quiet", "--missing=allow-any"),
                     (Subprocess){.input = str_from(range), .output_fd = &pack}, err));
    lseek(pack, 0, SEEK_SET);
    TRY(git_run_with(user_git(branch), ARGV("index-pack", "--stdin", "--fsck-objects"),
                     (Subprocess){.input_fd = &pack}, err));
    return git_run(
        user_git(branch),
        ARGV("-c", "core.hooksPath=/dev/null", "update-ref", "-m", "airlock apply", ref, branch->tip.hex, ""),
        NULL, err);
}

static int build(Branch *branch, Diff *changes, bool with_commits, Error *err);

/* The length of the start of a workspace's `path` that names a submodule of the branch, with its slash, or 0.
 */
static size_t submodule_length(const Branch *branch, const char *path) {
    for (const char *slash = path + strlen(branch->repository.prefix); (slash = strchr(slash + 1, '/'));) {
        _free_ char *folder = str_dup((Str){path, (size_t)(slash - path)}), *own = own_path(branch, folder);
        if (listed_version(branch->committed, own).mode == MODE_SUBMODULE)
            return strlen(folder) + 1;
    }
    return 0;
}

static int build_submodule(Branch *outer, const char *folder, Diff *changes, Buf *entries, Error *err) {
    _free_ char *path = own_path(outer, folder), *top = xasprintf("%s/%s", outer->repository.top, path),
                *prefix = xasprintf("%s/", folder);
    _cleanup_(branch_free) Branch branch = {outer->result, outer->screen, outer->name, .subfolder = "",
                                            .head = listed_version(outer->committed, path).id};
    if (!TRY(repository_open(top, prefix, &branch.repository, err))) {
        ARRAY_FOR_EACH(change, &changes->files)
            screen_report(outer->screen, change->path, OUTCOME_REFUSED,
                          "its submodule is not checked out here");
        return 0;
    }
    TRY(check_name(&branch, err));
    TRY(build(&branch, changes, false, err));
    git_append_entry(entries, &(FileVersion){MODE_SUBMODULE, branch.tip}, path);
    return 0;
}

/* Takes the submodules' changes out of `changes`, in which those of one folder are together. */
static int build_submodules(Branch *branch, Diff *changes, Buf *entries, Error *err) {
    FileDiff *files = changes->files.items;
    size_t n_kept = 0;
    for (size_t i = 0, end; i < changes->files.count; i = end) {
        size_t length = submodule_length(branch, files[i].path);
        for (end = i + 1; length && end < changes->files.count; end++)
            if (strncmp(files[end].path, files[i].path, length) != 0)
                break;
        if (length == 0) {
            files[n_kept++] = files[i];
            continue;
        }
        _free_ char *folder = str_dup((Str){files[i].path, length - 1});
        TRY(build_submodule(branch, folder, &(Diff){.files = {files + i, end - i}}, entries, err));
    }
    changes->files.count = n_kept;
    return 0;
}

static int build(Branch *branch, Diff *changes, bool with_commits, Error *err) {
    _buf_ Buf submodules = {};
    branch->filters = json_object();
    branch->start = branch->tip = branch->head;
    if (git_list_tree(user_git(branch), branch->head.hex, &branch->committed, NULL) < 0)
        return fail(err, -ENOENT,
                    "%.200s lacks the commit %s, at which the task began; fetch it, or leave out --branch",
                    branch->repository.top, branch->head.hex);
    TRY(build_submodules(branch, changes, &submodules, err));
    TRY(git_dir_borrow_objects(branch->result->scratch->path, user_git(branch), err));
    if (with_commits)
        TRY(copy_commits(branch, err));
    if (!streq(branch->tip.hex, branch->head.hex))
        TRY(undo_unshown(branch, err));
    buf_move(&branch->entries, &submodules);
    TRY(add_last_commit(branch, changes, err));
    return streq(branch->tip.hex, branch->head.hex) ? 0 : publish(branch, err);
}

int apply_to_branch(const TaskResult *result, Screen *screen, const char *name, bool is_dry_run, GitId *ret,
                    Error *err) {
    _free_ char *top = repository_find_top(screen->top);
    if (!top || (*result->head.hex && !streq(top, screen->top)))
        return fail(err, -EINVAL, "%.200s is not the top of a git repository; leave out --branch",
                    screen->top);
    _free_ char *below = xasprintf("%s/", screen->top + strlen(top));
    _cleanup_(branch_free) Branch branch = {result,
                                            screen,
                                            name,
                                            .subfolder = below + 1,
                                            .sparse = json_object(),
                                            .kept = json_object(),
                                            .kept_folders = json_object()};
    TRY(repository_open(top, "", &branch.repository, err));
    TRY(check_name(&branch, err));
    branch.head = *result->head.hex ? result->head : branch.repository.head;

    _diff_ Diff changes = {};
    TRY(find_sparse(&branch, err));
    TRY(screen_changes(&branch, result->base.hex, result->tree.hex, &changes, err));
    if (is_dry_run) {
        ARRAY_FOR_EACH(change, &changes.files)
            screen_report(screen, change->path, OUTCOME_APPLIED, NULL);
        return 0;
    }
    TRY(build(&branch, &changes, *result->tip.hex && !*branch.subfolder, err));
    if (!streq(branch.tip.hex, branch.head.hex))
        *ret = branch.tip;
    return 0;
}
