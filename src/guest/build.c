#include "guest/build.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <search.h>
#include <sys/mount.h>
#include <unistd.h>

#include "archive/copy_sources.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/account.h"
#include "guest/files.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

/* A worker ends with its one request, so none of this is freed. */
typedef struct {
    struct archive *reader, *writer;
    Str fields;
    Error *err;
    void *written;        /* for a layer: a search tree of the paths made, and the folders above them */
    const Account *owner; /* for a copy with --chown */
} Extraction;

typedef int (*Visit)(Extraction *extraction, struct archive_entry *entry);

static la_ssize_t on_read(struct archive *archive, void *context, const void **bytes) {
    Str piece;
    int r = worker_receive(&piece);
    *bytes = piece.ptr;
    return r < 0 ? -1 : (la_ssize_t)piece.len;
}

static int failure(const Extraction *extraction, struct archive *archive, const char *path) {
    if (archive_errno(archive) == ENOSPC)
        return fail(extraction->err, -E2BIG, "the build's disk is full; give it more with --disk");
    return fail(extraction->err, -EINVAL, "cannot unpack %.200s: %s", path,
                archive_error_string(archive) ?: "it ends early");
}

static int extract(Extraction *extraction, struct archive_entry *entry, const char *path) {
    const void *bytes;
    size_t count;
    la_int64_t offset;
    archive_entry_copy_pathname(entry, path);
    if (archive_write_header(extraction->writer, entry) < ARCHIVE_WARN)
        return failure(extraction, extraction->writer, path);
    for (int r; (r = archive_read_data_block(extraction->reader, &bytes, &count, &offset)) != ARCHIVE_EOF;) {
        if (r < ARCHIVE_WARN)
            return failure(extraction, extraction->reader, path);
        if (archive_write_data_block(extraction->writer, bytes, count, offset) < ARCHIVE_OK)
            return failure(extraction, extraction->writer, path);
    }
    return archive_write_finish_entry(extraction->writer) < ARCHIVE_WARN
               ? failure(extraction, extraction->writer, path)
               : 0;
}

static int extract_all(Extraction *extraction, Visit visit) {
    struct archive *reader = extraction->reader = archive_read_new(),
                   *writer = extraction->writer = archive_write_disk_new();
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    if (field_get(extraction->fields, TAG_TARGET).len)
        archive_read_support_filter_gzip(reader);
    archive_write_disk_set_options(writer, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                               ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR);
    int r = archive_read_open(reader, NULL, NULL, on_read, NULL);
    for (struct archive_entry *entry;
         r >= ARCHIVE_WARN && (r = archive_read_next_header(reader, &entry)) != ARCHIVE_EOF;) {
        if (r < ARCHIVE_WARN || r == ARCHIVE_RETRY || !archive_entry_pathname(entry))
            return failure(extraction, reader, "the tar stream");
        TRY(visit(extraction, entry));
    }
    if (r < ARCHIVE_WARN)
        return failure(extraction, reader, "the tar stream");
    return archive_write_close(writer) < ARCHIVE_WARN ? failure(extraction, writer, "a folder") : 0;
}

static char *join_path(const char *folder, const char *name) {
    _free_ char *clean = path_clean(str_from(name));
    return xasprintf("%s/%s", streq(folder, "/") ? "" : folder, clean);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(a, b);
}

static void note_written(Extraction *extraction, const char *path) {
    _free_ char *copy = xstrdup(path);
    for (char *each = copy; !tfind(each, &extraction->written, compare_paths); each = dirname(each))
        tsearch(xstrdup(each), &extraction->written, compare_paths);
}

/* A whiteout removes only what earlier layers made, even if it comes after this layer's own files. */
static void remove_lower(Extraction *extraction, const char *path) {
    _strv_ Strv names = {};
    _close_ int folder = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
    if (!tfind(path, &extraction->written, compare_paths))
        remove_tree(AT_FDCWD, path);
    else
        list_folder(folder, ".", &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *inside = join_path(path, names.items[i]);
        remove_lower(extraction, inside);
    }
}

static int apply_change(Extraction *extraction, struct archive_entry *entry, const char *path,
                        const char *folder) {
    Str name = str_from(strrchr(path, '/') + 1);
    if (str_equal(name, STR(OPAQUE))) {
        note_written(extraction, folder);
        remove_lower(extraction, folder);
        return 0;
    }
    if (str_strip_prefix(&name, STR(WHITEOUT))) {
        _free_ char *hidden = join_path(folder, name.ptr);
        if (hidden[strlen(hidden) - 1] != '/')
            remove_lower(extraction, hidden);
        return 0;
    }

    struct stat old;
    bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    if (lstat(path, &old) == 0 && !(is_folder && S_ISDIR(old.st_mode)) && !streq(path, "/"))
        remove_tree(AT_FDCWD, path);
    if (archive_entry_hardlink(entry)) {
        _free_ char *target = join_path("/", archive_entry_hardlink(entry));
        archive_entry_copy_hardlink(entry, target);
    }
    note_written(extraction, path);
    return extract(extraction, entry, path);
}

/* A folder that the layer does not mention keeps its time. */
static int apply_entry(Extraction *extraction, struct archive_entry *entry) {
    _free_ char *path = join_path("/", archive_entry_pathname(entry)), *copy = xstrdup(path);
    const char *folder = dirname(copy);
    struct stat before;
    bool existed = stat(folder, &before) == 0;
    TRY(apply_change(extraction, entry, path, folder));
    if (existed)
        utimensat(AT_FDCWD, folder, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    return 0;
}

/* So that /dev, /proc and /sys are the image's own folders. */
static int enter_image_without_mounts(Error *err) {
    _close_ int root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    int r = root < 0 || fchdir(root) < 0 || chroot(".") < 0 ? fail_errno(err, "cannot enter the image") : 0;
    fd_take(&root); /* closing it would unmount the clone */
    return r;
}

static int apply_layer(Str fields, Buf *result, Error *err) {
    TRY(enter_image_without_mounts(err));
    return extract_all(&(Extraction){.err = err}, apply_entry);
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int make_owned_folders(const char *path, const Account *owner) {
    _free_ char *copy = xstrdup(path);
    if (is_folder(path))
        return 0;
    TRY(make_owned_folders(dirname(copy), owner));
    return mkdir(path, 0755) < 0 || (owner && chown(path, owner->uid, owner->gid) < 0) ? negative_errno() : 0;
}

/* A bare name is a file that was named itself, and becomes the destination unless that is a folder. */
static char *destination_of(const Extraction *extraction, const char *name) {
    _free_ char *destination = field_text(extraction->fields, TAG_PATH);
    return strchr(name, '/') || streq(name, ".") || is_folder(destination) ? join_path(destination, name)
                                                                           : TAKE(destination);
}

/* What an entry would be called if the member that is wanted had been packed alone. NULL for any other. */
static char *name_within(const Extraction *extraction, const char *name, bool names_folder) {
    Str wanted = field_get(extraction->fields, TAG_TARGET);
    if (wanted.len == 0)
        return xstrdup(name);
    _free_ char *top = path_clean(wanted), *clean = path_clean(str_from(name));
    Str rest = str_from(clean);
    if (streq(clean, top))
        return names_folder ? xstrdup(".") : tar_base_name(clean);
    bool is_inside = !*top || (str_strip_prefix(&rest, str_from(top)) && str_strip_prefix(&rest, STR("/")));
    return is_inside ? xasprintf("./%s", rest.ptr) : NULL;
}

static int copy_entry(Extraction *extraction, struct archive_entry *entry) {
    _free_ char *name =
        name_within(extraction, archive_entry_pathname(entry), archive_entry_filetype(entry) == AE_IFDIR);
    if (!name)
        return fail(extraction->err, -EINVAL,
                    "%.200s is not part of what is being copied; leave it out of the upload",
                    archive_entry_pathname(entry));
    _free_ char *path = destination_of(extraction, name), *copy = xstrdup(path);
    if (archive_entry_filetype(entry) == AE_IFDIR && is_folder(path))
        return 0;
    int r = make_owned_folders(dirname(copy), extraction->owner);
    if (r < 0)
        return fail_code(extraction->err, r, "cannot make the folder for %.200s", path);

    if (archive_entry_hardlink(entry)) {
        _free_ char *first = name_within(extraction, archive_entry_hardlink(entry), false);
        _free_ char *target = destination_of(extraction, first ?: ".");
        archive_entry_copy_hardlink(entry, target);
    }
    if (extraction->owner) {
        archive_entry_set_uid(entry, extraction->owner->uid);
        archive_entry_set_gid(entry, extraction->owner->gid);
    }
    if (field_get(extraction->fields, TAG_MODE).len)
        archive_entry_set_perm(entry, (mode_t)field_uint(extraction->fields, TAG_MODE));
    return extract(extraction, entry, path);
}

static int copy_into_image(Str fields, Buf *result, Error *err) {
    _free_ char *name = field_text(fields, TAG_NAME), *destination = field_text(fields, TAG_PATH);
    Account owner;
    Extraction extraction = {.fields = fields, .err = err, .owner = *name ? &owner : NULL};
    TRY(*name ? account_find(name, &owner, err) : 0);
    int r = str_strip_suffix(&(Str){destination, strlen(destination)}, STR("/"))
                ? make_owned_folders(destination, extraction.owner)
                : 0;
    return r < 0 ? fail_code(err, r, "cannot make %.200s", destination)
                 : extract_all(&extraction, copy_entry);
}

static TarChoice choose_in_image(const void *unused, const char *path) {
    return streq(path, "//dev") || streq(path, "//proc") || streq(path, "//sys") ? TAR_SKIP : TAR_KEEP;
}

static int export_from_image(Str fields, Buf *result, Error *err) {
    _cleanup_(tar_sources_free) TarSources sources = {};
    for (Str each; field_next(&fields, TAG_ARG, &each);) {
        _free_ char *pattern = str_dup(each);
        TRY(copy_sources_add(&sources, "/", pattern, err));
    }
    sources.choose = choose_in_image;
    return tar_pack_sources(&sources, stream_to_host, err);
}

const Worker build_layer_worker = WORKER(REQ_BUILD_LAYER, apply_layer);
const Worker build_copy_worker = WORKER(REQ_BUILD_COPY, copy_into_image);
const Worker build_export_worker = WORKER(REQ_BUILD_EXPORT, export_from_image);
