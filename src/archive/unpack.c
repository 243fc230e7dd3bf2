/* The stream chooses every name, in any order. So each path is opened from the destination's descriptor with
 * open_beneath(), which follows no link, and nothing that exists is ever opened for writing: a replacement is
 * made beside it and renamed over it. */
#include "archive/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

enum {
    MAX_FOLDER_BYTES = 128 * MIB, /* of memory, for the list of the folders made */
    PERMISSIONS = 0777,
};

DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

static la_ssize_t on_read(struct archive *archive, void *context, const void **bytes) {
    TarTransfer *transfer = context;
    Str piece = STR("");
    transfer->failure = transfer->stream.transfer(transfer->stream.context, &piece, transfer->err);
    *bytes = piece.ptr;
    return transfer->failure < 0 ? -1 : (la_ssize_t)piece.len;
}

/* A folder gets its mode and time last, as it may be read-only and filling it changes its time. */
typedef struct {
    char *path;
    mode_t mode;
    time_t modified;
} Folder;

typedef struct {
    TarTransfer transfer;
    const TarDestination *destination;
    int root;
    char *root_path; /* absolute, and "" for "/" */
    char *top_path;  /* that, or with `top` after it if the stream becomes an entry of the root */
    bool made_root;
    int parent; /* the last entry's folder, kept open for the next entry */
    char *parent_path;
    char *top; /* what the first part of every name is replaced with, if anything */
    Folder *folders;
    size_t n_folders, folder_bytes;
    void *files;        /* for a filter: a search tree of the inode numbers of the files made */
    const Buf *content; /* of the current entry, if that has been read already */
} Unpacking;

static int compare_inodes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(ino_t));
}

static void unpacking_free(Unpacking *unpacking) {
    archive_free(unpacking->transfer.archive);
    fd_close(&unpacking->root);
    fd_close(&unpacking->parent);
    free(unpacking->parent_path);
    free(unpacking->root_path);
    free(unpacking->top_path);
    free(unpacking->top);
    tdestroy(unpacking->files, free);
    for (size_t i = 0; i < unpacking->n_folders; i++)
        free(unpacking->folders[i].path);
    free(unpacking->folders);
}

/* Some filesystems have no owners, and the file is wanted there all the same. */
static int give_to_owner(const Unpacking *unpacking, int fd) {
    const FileOwner *owner = unpacking->destination->owner;
    if (!owner || fchownat(fd, "", owner->uid, owner->gid, AT_EMPTY_PATH) == 0 || errno == EPERM)
        return 0;
    return negative_errno();
}

static int give_name_to_owner(const Unpacking *unpacking, int parent, const char *name, int flags) {
    if (!unpacking->destination->owner)
        return 0;
    _close_ int fd = TRY(open_at(parent, name, O_PATH | O_NOFOLLOW | flags, 0));
    return give_to_owner(unpacking, fd);
}

/* Returns 1 if it was not there before. */
static int make_owned_folder(const Unpacking *unpacking, int parent, const char *name, mode_t mode) {
    if (mkdirat(parent, name, mode) < 0)
        return errno == EEXIST ? 0 : negative_errno();
    return give_name_to_owner(unpacking, parent, name, O_DIRECTORY) ?: 1;
}

static int make_root(const Unpacking *unpacking, const char *path) {
    _free_ char *partial = xstrdup(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        TRY(make_owned_folder(unpacking, AT_FDCWD, partial, 0755));
    }
    return make_owned_folder(unpacking, AT_FDCWD, path, 0755);
}

/* The destination was named by the user, so links in it are followed. */
static int open_destination(Unpacking *unpacking, bool top_is_folder) {
    const TarDestination *destination = unpacking->destination;
    _free_ char *copy = xstrdup(destination->path);
    const char *root = destination->path;
    struct stat status;
    bool into = (stat(root, &status) == 0 && S_ISDIR(status.st_mode)) ||
                str_strip_suffix(&(Str){root, strlen(root)}, STR("/"));
    if (destination->name && top_is_folder && (destination->merge || !into)) {
        unpacking->top = xstrdup(".");
    } else if (destination->name) {
        unpacking->top = tar_base_name(into ? destination->name : root);
        if (!into)
            root = dirname(copy);
    }
    unpacking->made_root = !path_exists(root);
    int r = make_root(unpacking, root);
    if (r >= 0 && !(unpacking->root_path = realpath(root, NULL)))
        r = negative_errno();
    if (r >= 0 && streq(unpacking->root_path, "/"))
        unpacking->root_path[0] = '\0';
    bool is_in_root = unpacking->top && !streq(unpacking->top, ".");
    if (r >= 0)
        unpacking->top_path = is_in_root ? xasprintf("%s/%s", unpacking->root_path, unpacking->top)
                                         : xstrdup(unpacking->root_path);
    unpacking->root = r < 0 ? r : open_folder(AT_FDCWD, root);
    return unpacking->root < 0
               ? fail_code(unpacking->transfer.err, unpacking->root, "cannot write into %s", root)
               : 0;
}

/* The entry's path below the root, with no "." or "..": empty for the root itself. */
static int path_below_root(const Unpacking *unpacking, const char *name, Buf *path, Error *err) {
    Str rest = str_from(name), part;
    if (unpacking->top) {
        str_next(&rest, '/', &part);
        buf_append(path, streq(unpacking->top, ".") ? STR("") : str_from(unpacking->top));
    }
    while (str_next(&rest, '/', &part)) {
        if (str_equal(part, STR("..")) || buf_len(path) + part.len >= PATH_MAX)
            return fail(err, -EINVAL, "the entry %.200s would lie outside the destination", name);
        if (part.len > 0 && !str_equal(part, STR(".")))
            buf_printf(path, "%s%.*s", buf_len(path) ? "/" : "", (int)part.len, part.ptr);
    }
    return tar_path_is_too_deep(buf_cstr(path))
               ? fail(err, -EINVAL, "%.200s... lies too deep; copy it on its own", name)
               : 0;
}

/* Makes the folders above `path` as need be, and points `*leaf` at its last part. */
static int open_parent(const Unpacking *unpacking, const char *path, const char **leaf) {
    int root = unpacking->root;
    const char *slash = strrchr(path, '/'), *name;
    _free_ char *above = slash ? str_dup((Str){path, (size_t)(slash - path)}) : xstrdup(".");
    *leaf = slash ? slash + 1 : path;
    int fd = open_beneath(root, above, O_PATH | O_DIRECTORY);
    if (fd != -ENOENT || !slash)
        return fd;
    _close_ int grandparent = TRY(open_parent(unpacking, above, &name));
    TRY(make_owned_folder(unpacking, grandparent, name, 0755));
    return open_beneath(root, above, O_PATH | O_DIRECTORY);
}

/* As open_parent(), but the descriptor is borrowed. Reusing it is safe, as no entry can replace a folder. */
static int enter_parent(Unpacking *unpacking, const char *path, const char **leaf) {
    const char *slash = strrchr(path, '/');
    *leaf = slash ? slash + 1 : path;
    Str above = {path, (size_t)(*leaf - path)};
    if (unpacking->parent >= 0 && str_equal(above, str_from(unpacking->parent_path)))
        return unpacking->parent;
    fd_close(&unpacking->parent);
    free(unpacking->parent_path);
    unpacking->parent_path = str_dup(above);
    return unpacking->parent = open_parent(unpacking, path, leaf);
}

/* Reading a mode costs far less than setting it. */
static int set_mode_and_time(int fd, mode_t mode, time_t modified) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = modified}};
    struct stat status;
    bool has_mode = fstat(fd, &status) == 0 && (status.st_mode & ALLPERMS) == (mode & PERMISSIONS);
    return (!has_mode && fchmod(fd, mode & PERMISSIONS) < 0) || futimens(fd, times) < 0 ? negative_errno()
                                                                                        : 0;
}

static int write_content(Unpacking *unpacking, int fd, struct archive_entry *entry) {
    la_int64_t written = 0;
    for (;;) {
        const void *bytes;
        size_t count;
        la_int64_t offset;
        int r = archive_read_data_block(unpacking->transfer.archive, &bytes, &count, &offset);
        if (r == ARCHIVE_EOF)
            break;
        if (r < ARCHIVE_WARN)
            return unpacking->transfer.failure = tar_transfer_failure(&unpacking->transfer);
        TRY(write_all_at(fd, (Str){bytes, count}, (uint64_t)offset));
        if (count > 0)
            written = MAX(written, offset + (la_int64_t)count);
    }
    la_int64_t size = archive_entry_size(entry); /* a file may end in a hole */
    return written != size && ftruncate(fd, size) < 0 ? negative_errno() : 0;
}

static void remember_file(Unpacking *unpacking, int fd) {
    struct stat status;
    if (!unpacking->destination->filter || fstat(fd, &status) < 0 ||
        tfind(&status.st_ino, &unpacking->files, compare_inodes))
        return;
    ino_t *inode = NEW(ino_t);
    *inode = status.st_ino;
    if (!tsearch(inode, &unpacking->files, compare_inodes))
        abort();
}

static bool has_made_file(const Unpacking *unpacking, const char *name) {
    _buf_ Buf path = {};
    struct stat status;
    _close_ int fd = path_below_root(unpacking, name, &path, NULL)
                         ?: open_beneath(unpacking->root, buf_cstr(&path), O_PATH);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           tfind(&status.st_ino, &unpacking->files, compare_inodes);
}

static int make_hard_link(Unpacking *unpacking, const char *target, int parent, const char *name) {
    _buf_ Buf path = {};
    const char *leaf;
    if (path_below_root(unpacking, target, &path, NULL) < 0)
        return -EPERM;
    _close_ int folder = TRY(open_parent(unpacking, buf_cstr(&path), &leaf));
    return linkat(folder, leaf, parent, name, 0) < 0 ? negative_errno() : 0;
}

static int make_as(Unpacking *unpacking, struct archive_entry *entry, int parent, const char *name) {
    if (archive_entry_hardlink(entry))
        return make_hard_link(unpacking, archive_entry_hardlink(entry), parent, name);
    if (archive_entry_filetype(entry) == AE_IFLNK)
        return symlinkat(archive_entry_symlink(entry) ?: "", parent, name) < 0
                   ? negative_errno()
                   : give_name_to_owner(unpacking, parent, name, 0);
    _close_ int fd =
        TRY(open_at(parent, name, O_WRONLY | O_CREAT | O_EXCL, archive_entry_perm(entry) & 0755));
    TRY(unpacking->content ? write_all(fd, buf_str(unpacking->content))
                           : write_content(unpacking, fd, entry));
    TRY(set_mode_and_time(fd, archive_entry_perm(entry), archive_entry_mtime(entry)));
    remember_file(unpacking, fd);
    return give_to_owner(unpacking, fd);
}

/* What is there already stays until its replacement is whole, and is never written through. */
static int make_leaf(Unpacking *unpacking, struct archive_entry *entry, int parent, const char *leaf) {
    bool replaces = faccessat(parent, leaf, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    _free_ char *draft = replaces ? xasprintf(".airlock-%d", getpid()) : xstrdup(leaf);
    int r = make_as(unpacking, entry, parent, draft);
    if (r >= 0 && replaces && renameat(parent, draft, parent, leaf) < 0)
        r = negative_errno();
    if (r != -EEXIST && (r < 0 || replaces))
        unlinkat(parent, draft, 0);
    return r;
}

static mode_t type_of(struct archive_entry *entry) {
    return archive_entry_hardlink(entry) ? AE_IFREG : archive_entry_filetype(entry);
}

static int make_entry(Unpacking *unpacking, struct archive_entry *entry, const char *path) {
    const char *leaf;
    mode_t type = type_of(entry);
    int parent = TRY(enter_parent(unpacking, path, &leaf));
    if (type == AE_IFREG || type == AE_IFLNK)
        return *leaf ? make_leaf(unpacking, entry, parent, leaf) : -EISDIR;

    /* A folder that was there before keeps its mode. */
    if (type != AE_IFDIR || (!*leaf && !unpacking->made_root))
        return 0;
    if (*leaf && !TRY(make_owned_folder(unpacking, parent, leaf, 0700)))
        return 0;
    *APPEND(unpacking->folders, unpacking->n_folders) =
        (Folder){xstrdup(*path ? path : "."), archive_entry_perm(entry), archive_entry_mtime(entry)};
    unpacking->folder_bytes += strlen(path) + 2 * sizeof(Folder);
    return unpacking->folder_bytes > MAX_FOLDER_BYTES ? -E2BIG : 0;
}

/* Whether this is the entry that the user named. */
static bool is_top(const Unpacking *unpacking, const char *path) {
    return unpacking->top && streq(path, unpacking->top);
}

static int read_content(Unpacking *unpacking, size_t size, Buf *out) {
    char *bytes = memset(buf_reserve(out, size + 1), 0, size); /* a file may end in a hole */
    buf_commit(out, size);
    return archive_read_data(unpacking->transfer.archive, bytes, size) < 0
               ? tar_transfer_failure(&unpacking->transfer)
               : 0;
}

static int ask_filter(Unpacking *unpacking, struct archive_entry *entry, const char *path, TarEntry *shown) {
    const TarFilter *filter = unpacking->destination->filter;
    const char *original = archive_entry_hardlink(entry);
    _free_ char *whole = xasprintf("%s/%s", unpacking->root_path, path);
    uint64_t size = (uint64_t)archive_entry_size(entry);
    mode_t type = type_of(entry);
    if (!filter || !*path || (type != AE_IFREG && type != AE_IFLNK && type != AE_IFDIR))
        return TAR_PASS;

    *shown = (TarEntry){
        .path = whole,
        .type = type,
        .is_named = is_top(unpacking, path),
        .destination = unpacking->top_path,
        .target = type == AE_IFLNK ? archive_entry_symlink(entry) ?: "" : NULL,
        .has_content = type == AE_IFREG && !original && size <= TAR_MAX_CONTENT,
        .is_hard_link = original,
        .is_stray_link = original && !has_made_file(unpacking, original),
    };
    if (shown->has_content)
        TRY(read_content(unpacking, size, &shown->content));
    return filter->judge(filter->context, shown, unpacking->transfer.err);
}

static int unpack_entry(Unpacking *unpacking, struct archive_entry *entry) {
    TarTransfer *transfer = &unpacking->transfer;
    if (unpacking->root < 0)
        TRY(open_destination(unpacking, archive_entry_filetype(entry) == AE_IFDIR));

    _buf_ Buf path = {};
    TRY(path_below_root(unpacking, archive_entry_pathname(entry), &path, transfer->err));
    bool is_refused_link = archive_entry_hardlink(entry) || (archive_entry_filetype(entry) == AE_IFLNK &&
                                                             !unpacking->destination->may_be_link);
    if (is_refused_link && is_top(unpacking, buf_cstr(&path)))
        return fail(transfer->err, -EINVAL, "the tar stream would turn the destination into a link");

    _cleanup_(tar_entry_free) TarEntry shown = {};
    int verdict = TRY(ask_filter(unpacking, entry, buf_cstr(&path), &shown));
    if (verdict == TAR_LEAVE_OUT)
        return 0;
    buf_append(&path, str_from(shown.suffix));
    unpacking->content = shown.has_content || verdict == TAR_PASS_CONTENT ? &shown.content : NULL;
    int r = make_entry(unpacking, entry, buf_cstr(&path));
    unpacking->content = NULL;
    if (r == -ELOOP)
        return fail(transfer->err, -EINVAL, "%.200s lies behind a symbolic link, which is not followed",
                    buf_cstr(&path));
    return r < 0 ? transfer->failure ?: fail_code(transfer->err, r, "cannot write %.200s", buf_cstr(&path))
                 : 0;
}

static int unpack_entries(Unpacking *unpacking) {
    for (;;) {
        struct archive_entry *entry;
        int r = archive_read_next_header(unpacking->transfer.archive, &entry);
        if (r == ARCHIVE_EOF)
            return 0;
        if (r < ARCHIVE_WARN || r == ARCHIVE_RETRY || !archive_entry_pathname(entry))
            return tar_transfer_failure(&unpacking->transfer);
        TRY(unpack_entry(unpacking, entry));
    }
}

int tar_unpack(const TarDestination *destination, TarStream in, Error *err) {
    _cleanup_(unpacking_free) Unpacking unpacking = {
        .transfer = {in, archive_read_new(), 0, err}, .destination = destination, .root = -1, .parent = -1};
    archive_read_support_format_tar(unpacking.transfer.archive);
    if (archive_read_open(unpacking.transfer.archive, &unpacking.transfer, NULL, on_read, NULL) < 0)
        return tar_transfer_failure(&unpacking.transfer);
    int r = unpack_entries(&unpacking);

    for (size_t i = unpacking.n_folders; i > 0; i--) {
        const Folder *folder = &unpacking.folders[i - 1];
        _close_ int fd = open_beneath(unpacking.root, folder->path, O_RDONLY | O_DIRECTORY);
        set_mode_and_time(fd, folder->mode, folder->modified);
    }

    /* The stream may yet fail after the last entry. */
    for (Str rest = STR("x"); r >= 0 && rest.len > 0;)
        r = in.transfer(in.context, &rest, err);
    return r;
}

int tar_unpack_link(const TarDestination *destination, const char *target, Error *err) {
    TarDestination trusting = *destination;
    trusting.may_be_link = true;
    _cleanup_(unpacking_free)
        Unpacking unpacking = {.transfer.err = err, .destination = &trusting, .root = -1, .parent = -1};
    _cleanup_(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    archive_entry_set_filetype(entry, AE_IFLNK);
    archive_entry_copy_pathname(entry, destination->name);
    archive_entry_copy_symlink(entry, target);
    return unpack_entry(&unpacking, entry);
}
