#include "guest/container_storage.h"

#include <archive.h>
#include <archive_entry.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "guest/boot.h"
#include "guest/volumes.h"

typedef struct {
    struct archive *reader, *writer;
    struct archive_entry_linkresolver *links;
    struct archive_entry *entry;
} Copy;

static void copy_free(Copy *copy) {
    archive_entry_free(copy->entry);
    archive_entry_linkresolver_free(copy->links);
    archive_free(copy->writer);
    archive_free(copy->reader);
}

static int copy_entry(Copy *copy, const char *path) {
    struct archive_entry *deferred;
    archive_entry_copy_pathname(copy->entry, path);
    archive_entry_linkify(copy->links, &copy->entry, &deferred);
    if (archive_write_header(copy->writer, copy->entry) < ARCHIVE_OK)
        return -EIO;

    const void *bytes;
    size_t count;
    la_int64_t offset;
    int r = archive_entry_size(copy->entry) > 0 ? ARCHIVE_OK : ARCHIVE_EOF;
    while (r == ARCHIVE_OK &&
           (r = archive_read_data_block(copy->reader, &bytes, &count, &offset)) == ARCHIVE_OK)
        r = (int)archive_write_data_block(copy->writer, bytes, count, offset);
    return r == ARCHIVE_EOF && archive_write_finish_entry(copy->writer) == ARCHIVE_OK ? 0 : -EIO;
}

/* With devices and extended attributes, which are how a layer records what it deletes. */
static int copy_tree(const char *from, const char *to) {
    _cleanup_(copy_free) Copy copy = {archive_read_disk_new(), archive_write_disk_new(),
                                      archive_entry_linkresolver_new(), archive_entry_new()};
    archive_entry_linkresolver_set_strategy(copy.links, ARCHIVE_FORMAT_TAR);
    archive_write_disk_set_options(copy.writer, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                                    ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR);
    int r = archive_read_disk_open(copy.reader, from);
    while (r == ARCHIVE_OK && (r = archive_read_next_header2(copy.reader, copy.entry)) == ARCHIVE_OK) {
        _free_ char *path = xasprintf("%s%s", to, archive_entry_pathname(copy.entry) + strlen(from));
        archive_read_disk_descend(copy.reader);
        TRY(copy_entry(&copy, path));
    }
    return r == ARCHIVE_EOF && archive_write_close(copy.writer) == ARCHIVE_OK ? 0 : -EIO;
}

static bool has_files(const char *folder) {
    _strv_ Strv names = {};
    return list_folder(AT_FDCWD, folder, &names) == 0 && names.count > 0;
}

/* The image is read directly, since the overlay would hide a layer's records of deletions. */
static int make_store(const char *path, const char *store) {
    _free_ char *written = xasprintf("%s/upper%s", writable_disk_path(), path),
                *in_image = xasprintf("%s%s", image_path(), path), *draft = xasprintf("%s.new", store);
    struct stat like;
    if (has_files(written) || stat(path, &like) < 0)
        return -EEXIST;
    remove_tree(AT_FDCWD, draft);
    int r = has_files(path) ? copy_tree(in_image, draft) : make_folder(AT_FDCWD, draft, like.st_mode);
    if (r == 0 && (chown(draft, like.st_uid, like.st_gid) < 0 || rename(draft, store) < 0))
        r = negative_errno();
    if (r < 0)
        remove_tree(AT_FDCWD, draft);
    return r;
}

void container_storage_mount(const char *given) {
    struct statfs filesystem;
    _free_ char *path = make_mount_point(given) < 0 ? NULL : realpath(given, NULL);
    if (!path || statfs(path, &filesystem) < 0 || filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
        return;

    _free_ char *store = xasprintf("%s/storage%s", writable_disk_path(), path);
    for (char *at = store + strlen(store) - strlen(path); (at = strchr(at, '/'));)
        *at = '-';
    if (path_exists(store) || make_store(path, store) == 0)
        mount(store, path, NULL, MS_BIND, NULL);
}
