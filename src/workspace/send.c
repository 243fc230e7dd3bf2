#include "workspace/send.h"

#include <stdio.h>
#include <unistd.h>

#include "archive/pack.h"
#include "async/fiber.h"
#include "base/fs.h"
#include "base/log.h"
#include "client/client.h"
#include "image/stock.h"
#include "protocol/workspace.h"
#include "workspace/history.h"

/* In the store, these take precedence over every .gitattributes. */
#define NO_ATTRIBUTES "* -text -filter -ident -working-tree-encoding !eol !diff\n"

struct WorkspaceUpload {
    Checkout checkout;
    Scratch scratch;
    json_t *numbers; /* of each file in the checkout's list, by its path */
    LeftOut replaced;

    /* The checkout, then a git directory for each of its repositories, then the store. */
    TarSources sources;

    FiberGroup stager; /* fills those git directories */
    int staging_result;
    Error staging_error;
};

void workspace_upload_free(WorkspaceUpload *upload) {
    if (!upload)
        return;
    fiber_group_stop(&upload->stager);
    checkout_free(&upload->checkout);
    scratch_close(&upload->scratch);
    json_decref(upload->numbers);
    left_out_free(&upload->replaced);
    tar_sources_free(&upload->sources);
    free(upload);
}

static const char *store_of(const WorkspaceUpload *upload) {
    return upload->sources.paths.items[upload->sources.paths.count - 1];
}

/* The tar stream has hard links too, so a pack in both places is sent and stored once. */
static int link_pack(const char *git_dir, const char *store, const char *name, Error *err) {
    static const char *const endings[] = {"pack", "idx"};
    _free_ char *pack = history_find_pack(git_dir);
    for (size_t i = 0; pack && i < COUNT(endings); i++) {
        _free_ char *from = xasprintf("%s.%s", pack, endings[i]),
                    *to = xasprintf("%s/objects/pack/pack-%s.%s", store, name, endings[i]);
        if (link(from, to) < 0 && copy_file(from, to, 0444) < 0)
            return fail_errno(err, "cannot make %s", to);
    }
    return 0;
}

/* The scratch repository has just those objects of the base that the history lacks. */
static int stage_store(WorkspaceUpload *upload, Error *err) {
    const char *store = store_of(upload);
    _buf_ Buf ids = {}, excludes = {};
    TRY(git_run(upload->scratch.git,
                ARGV("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)"), &ids,
                err));
    _free_ char *packed = xasprintf("%s/base", upload->scratch.path);
    TRY(git_dir_create(packed, upload->scratch.is_sha256, err));
    TRY(history_write_pack(upload->scratch.git, ARGV("--local"), buf_str(&ids), packed, err));
    TRY(link_pack(packed, store, "base", err));

    history_append_excludes(upload->checkout.top, &excludes);
    buf_append(&excludes, STR(".[gG][iI][tT]\n")); /* git fails on such a name */
    TRY(write_in_folder(store, "info/exclude", buf_str(&excludes), err));
    TRY(write_in_folder(store, "info/attributes", STR(NO_ATTRIBUTES), err));
    return write_in_folder(store, "lfs-filter", stock_file("workspace/lfs"), err);
}

static int stage(WorkspaceUpload *upload, Error *err) {
    size_t n_packs = 0;
    for (size_t i = 0; i < upload->checkout.repositories.count; i++) {
        const Repository *repository = &upload->checkout.repositories.items[i];
        const char *git_dir = upload->sources.paths.items[i + 1];
        TRY(history_stage(repository, git_dir, err));
        if (!*repository->head.hex || repository->is_sha256 != upload->scratch.is_sha256)
            continue;
        _free_ char *name = xasprintf("history-%zu", n_packs++);
        TRY(link_pack(git_dir, store_of(upload), name, err));
    }
    return stage_store(upload, err);
}

static void run_stager(void *argument) {
    WorkspaceUpload *upload = argument;
    upload->staging_result = stage(upload, &upload->staging_error);
}

static int add_git_dir(WorkspaceUpload *upload, const char *guest_path, bool is_sha256, Error *err) {
    Strv *paths = &upload->sources.paths;
    strv_addf(paths, "%s/staged-%zu", upload->scratch.path, paths->count);
    STRV_ADD(&upload->sources.names, guest_path + 1);
    return git_dir_create(paths->items[paths->count - 1], is_sha256, err);
}

static int list_sources(WorkspaceUpload *upload, Error *err) {
    STRV_ADD(&upload->sources.paths, upload->checkout.top);
    STRV_ADD(&upload->sources.names, &WORKSPACE_PATH[1]);
    ARRAY_FOR_EACH(repository, &upload->checkout.repositories) {
        _free_ char *guest_path = xasprintf(WORKSPACE_PATH "/%s.git", repository->prefix);
        TRY(add_git_dir(upload, guest_path, repository->is_sha256, err));
    }
    return add_git_dir(upload, WORKSPACE_STORE, upload->scratch.is_sha256, err);
}

static int read_blob_of(const WorkspaceUpload *upload, const TreeFile *file, bool is_in_repository,
                        const GitId *id, Buf *out, Error *err) {
    const Repository *repository =
        checkout_repository_of(&upload->checkout, file->path) ?: &upload->checkout.enclosing;
    return git_run(is_in_repository ? repository_git(repository) : upload->scratch.git,
                   ARGV("cat-file", "blob", id->hex), out, err);
}

/* Gives a concealed file the bytes that git has for it. */
static int replace_concealed(WorkspaceUpload *upload, TreeFile *file, size_t number, Error *err) {
    const FileVersion staged = listed_version(upload->checkout.tracked, file->path);
    if (!json_object_get(upload->checkout.concealed, file->path) || !S_ISREG(file->status.st_mode) ||
        streq(file->id.hex, staged.id.hex))
        return 0;
    _buf_ Buf content = {};
    _free_ char *name = xasprintf("concealed-%zu", number);
    TRY(read_blob_of(upload, file, true, &staged.id, &content, err));
    left_out_add(&upload->replaced, file->source);
    free(file->source);
    file->source = xasprintf("%s/%s", upload->scratch.path, name);
    file->is_known = false;
    file->status.st_ino = 0; /* so that judge() sends the stored bytes */
    return write_in_folder(upload->scratch.path, name, buf_str(&content), err);
}

static int store_base(WorkspaceUpload *upload, GitId *ret, Error *err) {
    TreeFiles *files = &upload->checkout.files;
    TRY(tree_files_compare(&upload->scratch, files, upload->checkout.committed, err));
    for (size_t i = 0; i < files->count; i++) {
        TRY(replace_concealed(upload, &files->items[i], i, err));
        json_object_set_new_nocheck(upload->numbers, files->items[i].path, json_integer((json_int_t)i));
    }
    return tree_files_store(&upload->scratch, files, ret, err);
}

static void report(WorkspaceUpload *upload) {
    Checkout *checkout = &upload->checkout;
    if (checkout->enclosing.top)
        log_line("the workspace has no history, as it is only a part of %s; name that folder for all of it",
                 checkout->enclosing.top);
    if (checkout->credentials.count > 0)
        log_line("left out what may hold credentials: %s; --copy can add a file",
                 left_out_names(&checkout->credentials));
    if (upload->replaced.count > 0)
        log_line("sent git's version of %s, since git hides or encrypts what is there on the disk",
                 left_out_names(&upload->replaced));
}

int workspace_prepare(const char *folder, const char *user, json_t *request, WorkspaceUpload **ret,
                      Error *err) {
    _workspace_upload_ WorkspaceUpload *upload = NEW(WorkspaceUpload);
    upload->numbers = json_object();
    TRY(checkout_read(&upload->checkout, folder, err));
    const Repository *own = checkout_repository_of(&upload->checkout, "");
    GitId base;
    TRY(scratch_open(&upload->scratch, own && own->is_sha256, err));
    TRY(store_base(upload, &base, err));
    TRY(list_sources(upload, err));
    fiber_spawn(&upload->stager, run_stager, upload);
    report(upload);

    _free_ char *origin = folder_identity(upload->checkout.top);
    json_object_set_new(request, "workspace",
                        json_pack("{so, ss, ss, ss*, ss*}", "source",
                                  json_lossy(str_from(upload->checkout.top)), "origin", origin, "base",
                                  base.hex, "head", own && *own->head.hex ? own->head.hex : NULL, "user",
                                  user));
    *ret = TAKE(upload);
    return 0;
}

/* The part of `path` below `folder`, or NULL. */
static const char *path_below(const char *folder, const char *path) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

/* Only what is in the base is sent. */
static TarChoice choose(const void *context, size_t source, const char *path) {
    const WorkspaceUpload *upload = context;
    const char *below = path_below(upload->checkout.top, path);
    bool is_sent = !below || path_below(upload->scratch.path, path) ||
                   json_object_get(upload->numbers, below) ||
                   json_object_get(upload->checkout.folders, below);
    return is_sent ? TAR_KEEP : TAR_SKIP;
}

static bool is_unchanged(const TreeFile *file, const char *path) {
    struct stat now;
    return lstat(path, &now) == 0 && now.st_ino == file->status.st_ino &&
           now.st_size == file->status.st_size && now.st_ctim.tv_sec == file->status.st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == file->status.st_ctim.tv_nsec;
}

static int judge(void *context, TarEntry *entry, Error *err) {
    WorkspaceUpload *upload = context;
    if (path_below(upload->scratch.path, entry->path)) {
        TRY(fiber_group_wait_below(&upload->stager, 1, NEVER));
        return upload->staging_result < 0
                   ? fail(err, upload->staging_result, "%s", upload->staging_error.message)
                   : TAR_PASS;
    }
    const json_t *number = json_object_get(upload->numbers, path_below(upload->checkout.top, entry->path));
    if (entry->type != S_IFREG || !number)
        return TAR_PASS;

    /* A file that has been saved since it was hashed would look like the task's work. */
    const TreeFile *file = &upload->checkout.files.items[json_integer_value(number)];
    if (is_unchanged(file, entry->path))
        return TAR_PASS;
    return read_blob_of(upload, file, file->is_known, &file->id, &entry->content, err) ?: TAR_PASS_CONTENT;
}

static int send_piece(void *client, Str *piece, Error *err) {
    return client_send_piece(client, *piece, err);
}

int workspace_send(WorkspaceUpload *upload, const char *sandbox, Error *err) {
    if (!upload)
        return 0;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/workspace", sandbox);
    TarSources sources = upload->sources;
    sources.choose = choose;
    sources.context = upload;
    sources.filter = &(TarFilter){judge, upload};
    TRY(client_connect(&client, err));
    TRY(client_begin_upload(&client, "PUT", path, err));
    TRY(tar_pack_sources(&sources, (TarStream){send_piece, &client}, err));
    return client_end_upload(&client, err);
}
