#include "workspace/result.h"

#include <strings.h>
#include <unistd.h>

#include "archive/unpack.h"
#include "base/fd.h"
#include "base/fs.h"
#include "client/client.h"
#include "protocol/workspace.h"
#include "workspace/checkout.h"

#define MAX_DOWNLOAD (16 * GIB)

enum {
    MAX_FIRST_LINE = 130,
    MAX_ENTRIES = 2000000,
    MAX_PACKS = 1000,
    STATUS_NO_GIT = 501,
};

static const json_t *workspace_of(const TaskResult *result) {
    return json_object_get(result->description, "workspace");
}

/* A response of a limited size. */
typedef struct {
    ApiClient client;
    uint64_t size, n_entries;
} Download;

static void download_close(Download *download) {
    client_close(&download->client);
}
#define _download_ _cleanup_(download_close)

static int download_begin(Download *download, const char *path, Error *err) {
    TRY(client_connect(&download->client, err));
    return client_send(&download->client, "GET", path, STR(""), err);
}

static int too_large(Error *err) {
    return fail(err, -EFBIG, "the sandbox's files take over %d GiB, or number over %d; remove some there",
                (int)(MAX_DOWNLOAD / GIB), MAX_ENTRIES);
}

static int download_piece(void *context, Str *piece, Error *err) {
    Download *download = context;
    TRY(client_read_piece(&download->client, piece, err));
    download->size += piece->len;
    return download->size > MAX_DOWNLOAD ? too_large(err) : 0;
}

/* Returns a descriptor, at the start of the file. */
static int download_to_file(Download *download, const Scratch *scratch, Error *err) {
    _close_ int fd = TRY(scratch_new_file(scratch, err));
    for (Str piece = STR("x"); piece.len > 0;) {
        TRY(download_piece(download, &piece, err));
        int r = write_all(fd, piece);
        if (r < 0)
            return fail_code(err, r, "cannot write in %s", scratch->path);
    }
    lseek(fd, 0, SEEK_SET);
    return fd_take(&fd);
}

int result_download(const TaskResult *result, const char *guest_path, Error *err) {
    _download_ Download download = {API_CLIENT_CLOSED};
    _free_ char *path = api_path("/v1/sandboxes/{}/files?path={}&user={}", result->sandbox, guest_path,
                                 json_text(workspace_of(result), "user"));
    TRY(download_begin(&download, path, err));
    return download_to_file(&download, result->scratch, err);
}

/* Git computes each object's id itself. */
static int import_pack(const TaskResult *result, int fd, Error *err) {
    int r =
        git_run_with(result->scratch->git, ARGV("index-pack", "--stdin"), (Subprocess){.input_fd = &fd}, err);
    return r < 0 ? fail_context(err, r, "cannot read the sandbox's changes") : 0;
}

/* "TREE[ TIP]\n", and then a pack. */
static int receive_changes(TaskResult *result, Download *download, Error *err) {
    _close_ int fd = TRY(download_to_file(download, result->scratch, err));
    char start[MAX_FIRST_LINE];
    ssize_t length = read(fd, start, sizeof(start));
    Str line, rest, tree, tip;
    bool is_whole = str_cut((Str){start, (size_t)MAX(length, 0)}, '\n', &line, &rest);
    bool has_tip = str_cut(line, ' ', &tree, &tip);
    if (!is_whole || tree.len != strlen(result->base.hex) || !git_id_parse(tree, &result->tree) ||
        (has_tip && (tip.len != tree.len || !git_id_parse(tip, &result->tip))))
        return fail(err, -EPROTO, "the sandbox's changes are malformed; see whether git works there");
    lseek(fd, (off_t)line.len + 1, SEEK_SET);
    return import_pack(result, fd, err);
}

static int import_stored_pack(const TaskResult *result, const char *name, Error *err) {
    _free_ char *path = xasprintf(WORKSPACE_STORE "/objects/pack/pack-%s.pack", name);
    _close_ int fd = TRY(result_download(result, path, err));
    return import_pack(result, fd, err);
}

/* Folders are made as their files need them, so none gets a mode that would keep us out. */
static int judge_entry(void *context, TarEntry *entry, Error *err) {
    Download *download = context;
    if (++download->n_entries > MAX_ENTRIES)
        return too_large(err);
    for (Str rest = str_from(entry->path + strlen(entry->destination)), part; str_next(&rest, '/', &part);)
        if (str_equal_nocase(part, STR(".git")))
            return TAR_LEAVE_OUT;
    return entry->type == S_IFDIR ? TAR_LEAVE_OUT : TAR_PASS;
}

static int download_files(const TaskResult *result, const char *folder, Error *err) {
    _download_ Download download = {API_CLIENT_CLOSED};
    _free_ char *path = api_path("/v1/sandboxes/{}/archive?path={}&user={}", result->sandbox, WORKSPACE_PATH,
                                 json_text(workspace_of(result), "user"));
    TRY(download_begin(&download, path, err));
    return tar_unpack(&(TarDestination){folder, "files", true, &(TarFilter){judge_entry, &download}},
                      (TarStream){download_piece, &download}, err);
}

/* Lists the files of the base, and the new ones that are not ignored. Ignore patterns are all that git reads
 * in the folder. */
static int list_files(const TaskResult *result, const char *folder, Buf *paths, Error *err) {
    _buf_ Buf excludes = {};
    _close_ int fd = TRY(result_download(result, WORKSPACE_STORE "/info/exclude", err));
    read_all(fd, 64 * MIB, &excludes);
    TRY(write_in_folder(result->scratch->path, "info/exclude", buf_str(&excludes), err));

    _free_ char *index = xasprintf("%s.index", folder);
    GitRepository git = {result->scratch->path, NULL, index, .is_scratch = true};
    TRY(git_run(git, ARGV("read-tree", result->base.hex), NULL, err));
    git.work_tree = folder;
    return git_run(git, ARGV("ls-files", "-z", "--cached", "--others", "--exclude-standard"), paths, err);
}

/* The guest may have put a link where the base has a folder, so no link is followed. */
static int examine_files(const char *folder, Str paths, TreeFiles *files, Error *err) {
    _close_ int top = TRY(open_folder(AT_FDCWD, folder));
    uint64_t size = 0;
    for (Str path; str_next(&paths, '\0', &path);) {
        _close_ int fd = open_beneath(top, path.ptr, O_PATH | O_NOFOLLOW);
        struct stat status;
        if (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)
            continue;
        if (fd < 0 || fstat(fd, &status) < 0)
            return fail_code(err, fd < 0 ? fd : negative_errno(), "cannot read the copy of %.200s", path.ptr);
        if ((size += (uint64_t)status.st_size) > MAX_DOWNLOAD)
            return too_large(err);
        if (!S_ISDIR(status.st_mode))
            tree_files_add(files, folder, path.ptr, &status);
    }
    return 0;
}

/* Returns 1 if the scratch repository has both versions of each changed file. */
static int has_all_versions(const TaskResult *result, Error *err) {
    _diff_ Diff diff = {};
    _buf_ Buf ids = {}, found = {};
    TRY(scratch_diff(result->scratch, result->base.hex, result->tree.hex, NULL, &diff, err));
    ARRAY_FOR_EACH(file, &diff.files)
        if (file->before.mode)
            buf_printf(&ids, "%s\n", file->before.id.hex);
    TRY(git_run_with(result->scratch->git, ARGV("cat-file", "--batch-check"),
                     (Subprocess){.input = buf_str(&ids), .output = &found}, err));
    return !strstr(buf_cstr(&found), " missing\n");
}

/* The base's committed files are in the history, which is large. The user's repository usually has them too.
 */
static int find_old_versions(const TaskResult *result, Error *err) {
    if (result_source(result)) {
        _cleanup_(repository_free) Repository source;
        if (TRY(repository_open(result_source(result), "", &source, err)))
            TRY(git_dir_borrow_objects(result->scratch->path, repository_git(&source), err));
    }
    for (unsigned i = 0; i < MAX_PACKS && !TRY(has_all_versions(result, err)); i++) {
        _free_ char *name = xasprintf("history-%u", i);
        TRY(import_stored_pack(result, name, err));
    }
    return 0;
}

static int fetch_without_git(TaskResult *result, Error *err) {
    _free_ char *folder = xasprintf("%s/files-XXXXXX", result->scratch->path);
    _cleanup_(tree_files_free) TreeFiles files = {};
    _buf_ Buf paths = {};
    json_auto_t *base = NULL;
    if (!mkdtemp(folder))
        return fail_errno(err, "cannot write in %s", result->scratch->path);
    TRY(import_stored_pack(result, "base", err));
    TRY(download_files(result, folder, err));
    TRY(list_files(result, folder, &paths, err));
    TRY(examine_files(folder, buf_str(&paths), &files, err));
    TRY(git_list_tree(result->scratch->git, result->base.hex, &base, err));
    TRY(tree_files_compare(result->scratch, &files, base, err));
    TRY(tree_files_store(result->scratch, &files, &result->tree, err));
    return find_old_versions(result, err);
}

int result_fetch(Scratch *scratch, const char *sandbox, bool with_commits, TaskResult *ret, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}", sandbox);
    TRY(api_call("GET", path, NULL, &ret->description, err));
    ret->sandbox = json_text(ret->description, "id");
    ret->scratch = scratch;
    if (!git_id_parse(str_from(json_text(workspace_of(ret), "base")), &ret->base))
        return fail(err, -EINVAL, "%.100s has no workspace; create a sandbox with `--workspace DIR`",
                    sandbox);
    git_id_parse(str_from(json_text(workspace_of(ret), "head")), &ret->head);
    if (!scratch->path)
        TRY(scratch_open(scratch, strlen(ret->base.hex) == 64, err));

    _download_ Download download = {API_CLIENT_CLOSED};
    _free_ char *changes = api_path("/v1/sandboxes/{}/workspace/changes?commits={}", ret->sandbox,
                                    with_commits ? "true" : "false");
    int r = download_begin(&download, changes, err);
    if (r == ERR_REFUSED && download.client.response.status == STATUS_NO_GIT)
        return fetch_without_git(ret, err);
    return r ?: receive_changes(ret, &download, err);
}

void result_free(TaskResult *result) {
    json_decref(result->description);
}

const char *result_source(const TaskResult *result) {
    const char *source = json_text(workspace_of(result), "source");
    _free_ char *identity = folder_identity(source);
    return streq(identity, json_text(workspace_of(result), "origin")) ? source : NULL;
}
