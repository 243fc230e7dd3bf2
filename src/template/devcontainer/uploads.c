#include "template/devcontainer/uploads.h"

#include <stdio.h>

#include "archive/pack.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "crypto/primitives.h"

#define KEY_PREFIX "devcontainer-"

void dev_uploads_free(DevUploads *uploads) {
    for (size_t i = 0; i < uploads->count; i++) {
        free(uploads->items[i]->description);
        free(uploads->items[i]->path);
        buf_free(&uploads->items[i]->archive);
        free(uploads->items[i]);
    }
    free(uploads->items);
}

static DevUpload *add(DevUploads *uploads, const char *description) {
    DevUpload *upload = *APPEND(uploads->items, uploads->count) = NEW(DevUpload);
    upload->description = xstrdup(description);
    return upload;
}

static void set_key(DevUpload *upload, Sha256 hash) {
    snprintf(upload->key, sizeof(upload->key), KEY_PREFIX "%s", hash.hex);
}

const DevUpload *dev_uploads_add_archive(DevUploads *uploads, const char *description, Buf *archive) {
    DevUpload *upload = add(uploads, description);
    buf_move(&upload->archive, archive);
    set_key(upload, sha256(buf_str(&upload->archive)));
    return upload;
}

/* The checkout is read several times, and the filter is told only once about each file that it leaves out. */
static int judge(void *context, TarEntry *entry, Error *err) {
    const DevUploads *uploads = context;
    json_t *ignored = uploads->checkout->ignored;
    if (json_object_get(ignored, entry->path))
        return TAR_LEAVE_OUT;
    entry->is_named &=
        entry->type == S_IFDIR; /* a file that the user names goes unchanged, but no user named this */
    int verdict = uploads->filter->judge(uploads->filter->context, entry, err);
    if (verdict == TAR_LEAVE_OUT)
        json_object_set_new_nocheck(ignored, entry->path, json_true());
    return verdict;
}

/* A folder has the name ".", so that its content goes into the copy's destination. A file becomes that. */
static int pack(const DevUploads *uploads, const DevUpload *upload, bool is_for_digest, TarStream out,
                Error *err) {
    struct stat status;
    const TarFilter filter = {judge, (void *)uploads};
    _cleanup_(tar_sources_free) TarSources sources = {
        .is_for_digest = is_for_digest, .filter = upload->is_filtered && uploads->filter ? &filter : NULL};
    STRV_ADD(&sources.paths, upload->path);
    STRV_ADD(&sources.names, stat(upload->path, &status) == 0 && S_ISDIR(status.st_mode)
                                 ? "."
                                 : strrchr(upload->path, '/') + 1);
    return tar_pack_sources(&sources, out, err);
}

static int hash_piece(void *hasher, Str *piece, Error *err) {
    hasher_add(hasher, *piece);
    return 0;
}

static int hash_files(const DevUploads *uploads, const DevUpload *upload, Sha256 *ret, Error *err) {
    _hasher_ Hasher hasher = {};
    TRY(pack(uploads, upload, true, (TarStream){hash_piece, &hasher}, err));
    *ret = hasher_finish(&hasher);
    return 0;
}

int dev_uploads_add_path(DevUploads *uploads, const char *located, bool is_filtered, const DevUpload **ret,
                         Error *err) {
    for (size_t i = 0; i < uploads->count; i++) {
        *ret = uploads->items[i];
        if ((*ret)->path && streq((*ret)->path, located) && (*ret)->is_filtered == is_filtered)
            return 0;
    }
    DevUpload *upload = add(uploads, located);
    Sha256 hash;
    upload->path = xstrdup(located);
    upload->is_filtered = is_filtered;
    TRY(hash_files(uploads, upload, &hash, err));
    set_key(upload, hash);
    *ret = upload;
    return 0;
}

const DevUpload *dev_uploads_find(const DevUploads *uploads, const char *key) {
    for (size_t i = 0; i < uploads->count; i++)
        if (streq(uploads->items[i]->key, key))
            return uploads->items[i];
    return NULL;
}

int dev_uploads_send(const DevUploads *uploads, const DevUpload *upload, TarStream out, Error *err) {
    Str content = buf_str(&upload->archive);
    if (!upload->path)
        return out.transfer(out.context, &content, err);
    Sha256 hash;
    TRY(pack(uploads, upload, false, out, err));
    TRY(hash_files(uploads, upload, &hash, err));
    if (!streq(hash.hex, upload->key + strlen(KEY_PREFIX)))
        return fail(err, -EAGAIN, "%s changed during the build; build again", upload->path);
    return 0;
}
