#include "image/oci/image_store.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/json.h"

enum {
    MAX_MEMBERS = 100000,
    MAX_LINKS = 8,
};

DEFINE_CLEANUP(struct archive *, archive_free)

typedef struct {
    ImageStore store;
    char *path;
    int root, file;
    json_t *members; /* of a tar file: from each path to [offset, size], or to the path that it links to */
    FileSource source;
} DiskStore;

static int read_file_piece(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    FileSource *self = (FileSource *)source;
    ssize_t n = pread(self->file, self->piece, MIN(sizeof(self->piece), self->left), (off_t)self->offset);
    if (n < 0)
        return fail_errno(err, "cannot read it");
    self->offset += (uint64_t)n;
    self->left -= (uint64_t)n;
    *ret = (Str){self->piece, (size_t)n};
    return n > 0;
}

void file_source_start(FileSource *source, int file, uint64_t offset, uint64_t length) {
    source->source.read = read_file_piece;
    source->file = file;
    source->offset = offset;
    source->left = length;
}

static json_t *describe_member(struct archive *archive, struct archive_entry *entry, const char *path) {
    const char *symlink = archive_entry_symlink(entry), *hardlink = archive_entry_hardlink(entry);
    if (!symlink && !hardlink)
        return json_pack("[II]", (json_int_t)archive_filter_bytes(archive, 0),
                         (json_int_t)archive_entry_size(entry));
    _free_ char *joined = hardlink ? xstrdup(hardlink) : xasprintf("%s/../%s", path, symlink),
                *target = path_clean(str_from(joined));
    return json_string(target);
}

static int list_members(DiskStore *store, Error *err) {
    _cleanup_(archive_freep) struct archive *archive = archive_read_new();
    archive_read_support_format_tar(archive);
    store->members = json_object();
    int r = archive_read_open_fd(archive, store->root, 64 * KIB);
    for (struct archive_entry *entry; r == ARCHIVE_OK && json_object_size(store->members) < MAX_MEMBERS &&
                                      (r = archive_read_next_header(archive, &entry)) == ARCHIVE_OK;) {
        _free_ char *path = path_clean(str_from(archive_entry_pathname(entry)));
        json_object_set_new(store->members, path, describe_member(archive, entry, path));
    }
    if (r != ARCHIVE_EOF)
        return fail(err, -EINVAL,
                    "%s is not a whole tar file; give one as `docker save` writes it, not compressed",
                    store->path);
    return 0;
}

static int open_on_disk(ImageStore *self, bool is_manifest, const char *name, HttpSource **ret, Error *err) {
    DiskStore *store = (DiskStore *)self;
    Str hex = str_from(name);
    _free_ char *path =
        str_strip_prefix(&hex, STR("sha256:")) ? xasprintf("blobs/sha256/%s", hex.ptr) : path_clean(hex);
    const json_t *member = json_object_get(store->members, path);
    for (int i = 0; i < MAX_LINKS && json_is_string(member); i++)
        member = json_object_get(store->members, json_string_value(member));

    fd_close(&store->file);
    if (json_is_array(member))
        file_source_start(&store->source, store->root,
                          (uint64_t)json_integer_value(json_array_get(member, 0)),
                          (uint64_t)json_integer_value(json_array_get(member, 1)));
    else if ((store->file = open_at(store->root, path, O_RDONLY | O_NONBLOCK, 0)) >= 0)
        file_source_start(&store->source, store->file, 0, UINT64_MAX);
    else
        return fail(err, -ENOENT,
                    "%s lacks %.100s; check that it is a whole image, of the kind that you named",
                    store->path, path);
    *ret = &store->source.source;
    return 0;
}

static void free_on_disk(ImageStore *self) {
    DiskStore *store = (DiskStore *)self;
    fd_close(&store->root);
    fd_close(&store->file);
    json_decref(store->members);
    free(store->path);
    free(store);
}

int image_store_on_disk(const char *path, ImageStore **ret, Error *err) {
    struct stat status;
    _close_ int root = open_at(AT_FDCWD, path, O_RDONLY, 0);
    if (root < 0 || fstat(root, &status) < 0)
        return fail_errno(err, "cannot read %s", path);
    DiskStore *store = NEW(DiskStore);
    *store = (DiskStore){{open_on_disk, free_on_disk}, xstrdup(path), fd_take(&root), -1};
    *ret = &store->store;
    return S_ISDIR(status.st_mode) ? 0 : list_members(store, err);
}
