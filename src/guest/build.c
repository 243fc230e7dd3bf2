#include "guest/build.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <search.h>
#include <sys/mount.h>
#include <unistd.h>

#include "archive/copy_sources.h"
#include "archive/dockerignore.h"
#include "archive/mode_change.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/account.h"
#include "guest/files.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

enum {
    MAX_PROBED = 16 * MIB, /* of a file, to find an archive's first header; bzip2's blocks are under 1 MiB */
};

DEFINE_CLEANUP(struct archive *, archive_free)

typedef struct {
    struct archive *reader, *writer;
    Error *err;
    void *written; /* for a layer: a search tree of the paths made, and the folders above them */

    /* For a copy. */
    const char *destination;
    const Account *owner; /* NULL to keep each file's */
    Str fields;           /* the request's; none for the members of an archive that ADD unpacks */
    bool replaces;        /* a file may take the place of a folder, and a folder that of a file */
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

static int begin_file(Extraction *extraction, struct archive_entry *entry, const char *path) {
    archive_entry_copy_pathname(entry, path);
    return archive_write_header(extraction->writer, entry) < ARCHIVE_WARN
               ? failure(extraction, extraction->writer, path)
               : 0;
}

static int end_file(Extraction *extraction, const char *path) {
    return archive_write_finish_entry(extraction->writer) < ARCHIVE_WARN
               ? failure(extraction, extraction->writer, path)
               : 0;
}

static int extract(Extraction *extraction, struct archive_entry *entry, const char *path) {
    const void *bytes;
    size_t count;
    la_int64_t offset;
    TRY(begin_file(extraction, entry, path));
    for (int r; (r = archive_read_data_block(extraction->reader, &bytes, &count, &offset)) != ARCHIVE_EOF;) {
        if (r < ARCHIVE_WARN)
            return failure(extraction, extraction->reader, path);
        if (archive_write_data_block(extraction->writer, bytes, count, offset) < ARCHIVE_OK)
            return failure(extraction, extraction->writer, path);
    }
    return end_file(extraction, path);
}

/* Returns 1 with the next entry, or 0 at the end. */
static int next_entry(const Extraction *extraction, struct archive_entry **ret) {
    int r = archive_read_next_header(extraction->reader, ret);
    if (r == ARCHIVE_EOF)
        return 0;
    return r < ARCHIVE_WARN || r == ARCHIVE_RETRY || !archive_entry_pathname(*ret)
               ? failure(extraction, extraction->reader, "the tar stream")
               : 1;
}

/* Visits `entry`, which has just been read, and all that follow it. */
static int extract_from(Extraction *extraction, struct archive_entry *entry, Visit visit) {
    _cleanup_(archive_freep) struct archive *writer = extraction->writer = archive_write_disk_new();
    archive_write_disk_set_options(writer, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                               ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR);
    do
        TRY(visit(extraction, entry));
    while (TRY(next_entry(extraction, &entry)));
    return archive_write_close(writer) < ARCHIVE_WARN ? failure(extraction, writer, "a folder") : 0;
}

/* Reads the request's stream. A worker ends with its one request, so the reader is not freed. */
static int extract_all(Extraction *extraction, Visit visit) {
    struct archive *reader = extraction->reader = archive_read_new();
    struct archive_entry *entry;
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    if (field_get(extraction->fields, TAG_TARGET).len)
        archive_read_support_filter_gzip(reader);
    if (archive_read_open(reader, NULL, NULL, on_read, NULL) < ARCHIVE_WARN)
        return failure(extraction, reader, "the tar stream");
    return TRY(next_entry(extraction, &entry)) ? extract_from(extraction, entry, visit) : 0;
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

static int make_destination(const Extraction *extraction, const char *path) {
    int r = make_owned_folders(path, extraction->owner);
    return r < 0 ? fail_code(extraction->err, r, "cannot make the folder %.200s", path) : 0;
}

/* A bare name is a file that the instruction named itself, and not a folder above it. */
static bool is_named_file(const char *name) {
    return !strchr(name, '/') && !streq(name, ".");
}

/* Such a file becomes the destination, unless that is a folder. */
static char *destination_of(const Extraction *extraction, const char *name) {
    return is_named_file(name) && !is_folder(extraction->destination)
               ? xstrdup(extraction->destination)
               : join_path(extraction->destination, name);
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

/* Returns 0 if what is at `path` stays as it is, and 1 if the entry is to be written there. */
static int make_room(const Extraction *extraction, struct archive_entry *entry, const char *name,
                     const char *path) {
    _free_ char *clean = path_clean(str_from(name)), *copy = xstrdup(path);
    bool makes_folder = archive_entry_filetype(entry) == AE_IFDIR;
    struct stat old;
    if (lstat(path, &old) < 0)
        return make_destination(extraction, dirname(copy)) ?: 1;

    /* Below the destination, a folder that exists takes the new one's owner and mode. */
    if (is_folder(path) && (makes_folder || !*clean))
        return *clean && !copy_name_is_parent(name) && S_ISDIR(old.st_mode) &&
               !field_get(extraction->fields, TAG_TARGET).len;
    if (makes_folder == S_ISDIR(old.st_mode) || field_get(extraction->fields, TAG_TARGET).len)
        return 1;
    if (!extraction->replaces)
        return fail(extraction->err, -EEXIST, "a %s cannot replace the %s %.200s; remove that first",
                    makes_folder ? "folder" : "file", makes_folder ? "file" : "folder", path);
    remove_tree(AT_FDCWD, path);
    return 1;
}

static void set_owner_and_mode(const Extraction *extraction, struct archive_entry *entry) {
    _free_ char *change = field_text(extraction->fields, TAG_TEXT);
    mode_t mode = archive_entry_mode(entry);
    if (extraction->owner || field_uint(extraction->fields, TAG_FLAGS) & FLAG_UNPACK) {
        archive_entry_set_uid(entry, extraction->owner ? extraction->owner->uid : 0);
        archive_entry_set_gid(entry, extraction->owner ? extraction->owner->gid : 0);
    }
    if (field_get(extraction->fields, TAG_MODE).len)
        archive_entry_set_perm(entry, (mode_t)field_uint(extraction->fields, TAG_MODE));
    else if (*change && mode_change(change, &mode) == 0)
        archive_entry_set_perm(entry, mode);
}

/* Returns 1 with the path at which to write the entry, or 0 if nothing is to be written. */
static int place_entry(const Extraction *extraction, struct archive_entry *entry, char **path) {
    _free_ char *name =
        name_within(extraction, archive_entry_pathname(entry), archive_entry_filetype(entry) == AE_IFDIR);
    if (!name)
        return fail(extraction->err, -EINVAL,
                    "%.200s is not part of what is being copied; leave it out of the upload",
                    archive_entry_pathname(entry));
    *path = destination_of(extraction, name);
    if (archive_entry_hardlink(entry)) {
        _free_ char *first = name_within(extraction, archive_entry_hardlink(entry), false);
        _free_ char *target = destination_of(extraction, first ?: ".");
        if (streq(target, *path)) /* two sources have the same file */
            return 0;
        archive_entry_copy_hardlink(entry, target);
    }
    set_owner_and_mode(extraction, entry);
    return make_room(extraction, entry, name, *path);
}

static int copy_entry(Extraction *extraction, struct archive_entry *entry) {
    _free_ char *path = NULL;
    return TRY(place_entry(extraction, entry, &path)) ? extract(extraction, entry, path) : 0;
}

/* Reads a file of the stream as an archive. What it has read is kept until that is known to be one. */
typedef struct {
    struct archive *outer;
    Buf seen;
    bool is_archive;
} Probe;

static void probe_free(Probe *probe) {
    buf_free(&probe->seen);
}

static la_ssize_t on_read_file(struct archive *archive, void *context, const void **bytes) {
    static char block[64 * KIB];
    Probe *probe = context;
    if (!probe->is_archive && buf_len(&probe->seen) > MAX_PROBED)
        return -1;
    la_ssize_t n = archive_read_data(probe->outer, block, sizeof(block));
    if (n > 0 && !probe->is_archive)
        buf_append(&probe->seen, (Str){block, (size_t)n});
    *bytes = block;
    return n;
}

static int copy_probed_file(Extraction *extraction, struct archive_entry *entry, Buf *seen) {
    _free_ char *path = NULL;
    if (!TRY(place_entry(extraction, entry, &path)))
        return 0;
    TRY(begin_file(extraction, entry, path));
    while (buf_len(seen) > 0) {
        if (archive_write_data(extraction->writer, buf_str(seen).ptr, buf_len(seen)) < 0)
            return failure(extraction, extraction->writer, path);
        buf_clear(seen);
        la_ssize_t n = archive_read_data(extraction->reader, buf_reserve(seen, MIB), MIB);
        if (n < 0)
            return failure(extraction, extraction->reader, path);
        buf_commit(seen, (size_t)n);
    }
    return end_file(extraction, path);
}

/* ADD tells an archive by its content alone. The members keep their modes, and without --chown their owners.
 */
static int add_entry(Extraction *extraction, struct archive_entry *entry) {
    if (!is_named_file(archive_entry_pathname(entry)) || archive_entry_size(entry) == 0)
        return copy_entry(extraction, entry);

    _cleanup_(probe_free) Probe probe = {extraction->reader};
    _cleanup_(archive_freep) struct archive *reader = archive_read_new();
    Extraction inner = {reader, .destination = extraction->destination, .owner = extraction->owner,
                        .replaces = true};
    struct archive_entry *first;
    archive_read_support_format_tar(reader);
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    if (archive_read_open(reader, &probe, NULL, on_read_file, NULL) < ARCHIVE_WARN ||
        next_entry(&inner, &first) <= 0)
        return copy_probed_file(extraction, entry, &probe.seen);

    probe.is_archive = true;
    inner.err = extraction->err;
    int r = make_destination(&inner, inner.destination) ?: extract_from(&inner, first, copy_entry);
    return r < 0 ? fail_context(inner.err, r, "%.200s", archive_entry_pathname(entry)) : 0;
}

static int copy_into_image(Str fields, Buf *result, Error *err) {
    _free_ char *name = field_text(fields, TAG_NAME), *destination = field_text(fields, TAG_PATH);
    uint64_t flags = field_uint(fields, TAG_FLAGS);
    Account owner;
    Extraction extraction = {.err = err,
                             .destination = destination,
                             .owner = *name ? &owner : NULL,
                             .fields = fields,
                             .replaces = flags & FLAG_REPLACE};
    TRY(*name ? account_find(name, &owner, err) : 0);
    if (str_strip_suffix(&(Str){destination, strlen(destination)}, STR("/")))
        TRY(make_destination(&extraction, destination));
    return extract_all(&extraction, flags & FLAG_UNPACK ? add_entry : copy_entry);
}

static int export_from_image(Str fields, Buf *result, Error *err) {
    _copy_sources_ CopySources sources = {.root = field_text(fields, TAG_PATH),
                                          .keeps_parents = field_uint(fields, TAG_FLAGS) & FLAG_PARENTS};
    if (streq(sources.root, "/"))
        dockerignore_parse(STR("dev\nproc\nsys"), &sources.ignored);
    for (Str rest = fields, each; field_next(&rest, TAG_EXCLUDED, &each);)
        dockerignore_add(each, &sources.excluded);
    for (Str rest = fields, each; field_next(&rest, TAG_ARG, &each);) {
        _free_ char *pattern = str_dup(each);
        TRY(copy_sources_add(&sources, pattern, err));
    }
    return copy_sources_pack(&sources, false, stream_to_host, err);
}

const Worker build_layer_worker = WORKER(REQ_BUILD_LAYER, apply_layer);
const Worker build_copy_worker = WORKER(REQ_BUILD_COPY, copy_into_image);
const Worker build_export_worker = WORKER(REQ_BUILD_EXPORT, export_from_image);
