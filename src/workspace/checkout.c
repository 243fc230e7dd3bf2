#include "workspace/checkout.h"

#include <inttypes.h>
#include <limits.h>
#include <strings.h>

#include "base/fs.h"
#include "copy/file_name.h"
#include "crypto/primitives.h"

enum {
    MAX_FILES = 2000000,
    MAX_REPOSITORIES = 1000,
};

/* These stay on the host even if nothing ignores them, unless git tracks them. */
static const char *const credential_names[] = {
    ".env",   ".env.local",       ".env.*.local", ".env.prod", ".env.production",
    ".netrc", ".git-credentials", ".npmrc",       ".pypirc",   ".pgpass",
    ".ssh",   ".gnupg",           ".aws",         ".kube",     ".docker/config.json",
    "id_rsa", "id_ecdsa",         "id_ed25519"};

int repository_open(const char *top, const char *prefix, Repository *ret, Error *err) {
    *ret = (Repository){xstrdup(prefix), xstrdup(top), xasprintf("%s/.git", top)};
    if (!TRY(git_is_work_tree(top, err)))
        return 0;
    _free_ char *format = NULL;
    TRY(git_run_for_line(repository_git(ret), ARGV("rev-parse", "--show-object-format"), &format, err));
    ret->is_sha256 = streq(format, "sha256");
    int r = git_run_for_id(repository_git(ret), ARGV("rev-parse", "--verify", "--quiet", "HEAD^{commit}"),
                           STR(""), &ret->head, err);
    return r < 0 && r != -EIO ? r : 1;
}

void repository_free(Repository *repository) {
    free(repository->prefix);
    free(repository->top);
    free(repository->git_dir);
}

char *repository_find_top(const char *folder) {
    _free_ char *top = xstrdup(folder);
    for (char *slash; (slash = strrchr(top, '/')); *slash = '\0')
        if (git_is_work_tree(top, NULL) > 0)
            return TAKE(top);
    return NULL;
}

static void put(json_t *map, const char *prefix, Str path, json_t *value) {
    _free_ char *key = xasprintf("%s%.*s", prefix, (int)path.len, path.ptr);
    json_object_set_new_nocheck(map, key, value);
}

/* The filters of git-crypt and of transcrypt. With a named key, that name follows. */
static bool is_encrypting(Str filter) {
    return str_strip_prefix(&filter, STR("git-crypt")) || str_strip_prefix(&filter, STR("crypt"));
}

/* `part` is as for read_index(). */
static int find_encrypted(Checkout *checkout, const Repository *repository, const char *part, Error *err) {
    _buf_ Buf paths = {}, answers = {};
    _free_ char *pathspec = xasprintf(":(literal)./%s", part);
    TRY(git_run(repository_git(repository),
                ARGV("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", pathspec), &paths,
                err));
    TRY(git_run_with(repository_git(repository), ARGV("check-attr", "-z", "--stdin", "filter"),
                     (Subprocess){.input = buf_str(&paths), .output = &answers}, err));
    Str rest = buf_str(&answers), path, attribute, value;
    while (str_next(&rest, '\0', &path) && str_next(&rest, '\0', &attribute) && str_next(&rest, '\0', &value))
        if (is_encrypting(value) && str_strip_prefix(&path, str_from(part)))
            put(checkout->concealed, repository->prefix, path, json_true());
    return 0;
}

/* `part` is the folder of the repository that the checkout has: empty for all of it, or ending with a slash.
 *
 * Each entry is "TAG MODE ID STAGE\tPATH". The tag is S for skip-worktree, and in lower case for
 * assume-unchanged. */
static int read_index(Checkout *checkout, const Repository *repository, const char *part, Error *err) {
    _buf_ Buf entries = {};
    TRY(git_run(repository_git(repository), ARGV("ls-files", "-z", "-v", "--stage"), &entries, err));
    for (Str rest = buf_str(&entries), entry, path; str_next(&rest, '\0', &entry);) {
        if (!str_cut(entry, '\t', &entry, &path) || entry.len < 4 || !str_strip_prefix(&path, str_from(part)))
            continue;
        put(checkout->tracked, repository->prefix, path, json_stringn(entry.ptr + 2, entry.len - 4));
        if (entry.ptr[0] == 'S' || entry.ptr[0] == to_lower(entry.ptr[0]))
            put(checkout->concealed, repository->prefix, path, json_true());
    }
    return find_encrypted(checkout, repository, part, err);
}

static int read_enclosing(Checkout *checkout, Error *err) {
    _free_ char *top = repository_find_top(checkout->top);
    if (!top || streq(top, checkout->top))
        return 0;
    _free_ char *part = xasprintf("%s/", checkout->top + strlen(top) + 1);
    TRY(repository_open(top, "", &checkout->enclosing, err));
    return read_index(checkout, &checkout->enclosing, part, err);
}

static int add_repository(Checkout *checkout, const char *folder, const char *prefix, Error *err) {
    _cleanup_(repository_free) Repository found;
    json_auto_t *listing = NULL;
    if (!TRY(repository_open(folder, prefix, &found, err)))
        return 0;
    if (checkout->repositories.count == MAX_REPOSITORIES)
        return fail(err, -E2BIG, "%.200s holds over %d repositories; name one of them", checkout->top,
                    MAX_REPOSITORIES);
    TRY(read_index(checkout, &found, "", err));
    TRY(git_list_tree(repository_git(&found), found.head.hex, &listing, err));

    const char *path;
    json_t *version;
    json_object_foreach(listing, path, version)
        put(checkout->committed, prefix, str_from(path), json_incref(version));
    ARRAY_PUSH(&checkout->repositories, found);
    found = (Repository){};
    return 0;
}

static bool is_credential(const Checkout *checkout, const char *path) {
    _free_ char *folded = file_name_fold(str_from(path));
    return json_object_get(checkout->concealed, path) ||
           file_name_matches_any(folded, credential_names, COUNT(credential_names));
}

/* A git directory under another name has settings, and may have credentials in them. */
static bool is_git_dir(const Strv *names) {
    return strv_contains(names, "HEAD") && strv_contains(names, "objects") && strv_contains(names, "refs");
}

static int add_file(Checkout *checkout, const char *whole, const char *path, const struct stat *status,
                    bool is_private, Error *err) {
    if (checkout->files.count == MAX_FILES)
        return fail(err, -E2BIG, "%.200s holds over %d files; have git ignore some", checkout->top,
                    MAX_FILES);
    if (json_object_get(checkout->tracked, path) || (!is_private && !is_credential(checkout, path)))
        tree_files_add(&checkout->files, checkout->top, path, status);
    else
        left_out_add(&checkout->credentials, whole);
    return 0;
}

/* `prefix` is as for a Repository. With `is_private`, only tracked files are taken. */
static int walk(Checkout *checkout, const char *folder, const char *prefix, bool is_private, Error *err) {
    _strv_ Strv names = {};
    if (tar_path_is_too_deep(prefix))
        return fail(err, -EINVAL, "%.200s... lies too deep; have git ignore it", folder);
    TRY(copy_in_enter_folder(&checkout->filter, folder, !*prefix, err));
    int r = list_folder(AT_FDCWD, folder, &names);
    if (r < 0)
        return fail_code(err, r, "cannot list %.200s", folder);
    if (strv_contains(&names, ".git"))
        TRY(add_repository(checkout, folder, prefix, err));
    is_private |= is_git_dir(&names);

    FOR_EACH_OF(name, names.items, names.count) {
        _free_ char *whole = xasprintf("%s/%s", folder, *name), *path = xasprintf("%s%s", prefix, *name);
        struct stat status;
        if (strcasecmp(*name, ".git") == 0 || copy_in_is_ignored(&checkout->filter, whole))
            continue;
        if (lstat(whole, &status) < 0)
            return fail_errno(err, "cannot read %.200s", whole);
        if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
            TRY(add_file(checkout, whole, path, &status, is_private, err));
        if (!S_ISDIR(status.st_mode))
            continue;
        _free_ char *below = xasprintf("%s/", path);
        json_object_set_new_nocheck(checkout->folders, path, json_true());
        TRY(walk(checkout, whole, below, is_private, err));
    }
    return 0;
}

int checkout_read(Checkout *checkout, const char *folder, Error *err) {
    struct stat status;
    checkout->top = realpath(folder, NULL);
    if (!checkout->top || stat(checkout->top, &status) < 0)
        return fail_errno(err, "cannot make a workspace of %.200s", folder);
    if (!S_ISDIR(status.st_mode) || streq(checkout->top, "/"))
        return fail(err, -EINVAL, "%.200s cannot be a workspace; name a project's folder", folder);
    checkout->folders = json_object();
    checkout->committed = json_object();
    checkout->tracked = json_object();
    checkout->concealed = json_object();
    TRY(read_enclosing(checkout, err));
    return walk(checkout, checkout->top, "", false, err);
}

void checkout_free(Checkout *checkout) {
    free(checkout->top);
    ARRAY_FOR_EACH(repository, &checkout->repositories)
        repository_free(repository);
    free(checkout->repositories.items);
    repository_free(&checkout->enclosing);
    tree_files_free(&checkout->files);
    json_decref(checkout->folders);
    json_decref(checkout->committed);
    json_decref(checkout->tracked);
    json_decref(checkout->concealed);
    copy_in_filter_free(&checkout->filter);
    left_out_free(&checkout->credentials);
}

const Repository *checkout_repository_of(const Checkout *checkout, const char *path) {
    const Repository *found = NULL;
    ARRAY_FOR_EACH(repository, &checkout->repositories)
        if (strncmp(path, repository->prefix, strlen(repository->prefix)) == 0)
            found = repository;
    return found;
}

char *folder_identity(const char *folder) {
    _buf_ Buf facts = {};
    struct stat status = {};
    stat(folder, &status);
    read_file(AT_FDCWD, "/etc/machine-id", KIB, &facts);
    buf_printf(&facts, "%" PRIu64 " %s", (uint64_t)status.st_ino, folder);
    return xstrdup(sha256(buf_str(&facts)).hex);
}
