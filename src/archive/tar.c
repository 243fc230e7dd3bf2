#include "archive/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <limits.h>
#include <search.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

enum {
    BLOCK_SIZE = 30 * KIB,        /* whole tar records, within one message of the guest channel */
    MAX_FOLDER_BYTES = 128 * MIB, /* to remember them by */
    MAX_PAGE_SIZE = 64 * KIB,
    MAX_UNSIZED = 32 * MIB,
    PERMISSIONS = 0777,
};

DEFINE_CLEANUP(struct archive *, archive_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)
DEFINE_CLEANUP(struct archive_entry_linkresolver *, archive_entry_linkresolver_free)

typedef struct {
    TarStream stream;
    struct archive *archive;
    int failure; /* of the stream, which has then filled `err` */
    Error *err;
} Transfer;

static int archive_failure(const Transfer *transfer) {
    if (transfer->failure < 0)
        return transfer->failure;
    return fail(transfer->err, -EINVAL, "the tar stream is unusable: %s",
                archive_error_string(transfer->archive) ?: "it ends early");
}

static void tar_entry_free(TarEntry *entry) {
    buf_free(&entry->content);
}

char *tar_base_name(const char *path) {
    _free_ char *copy = xstrdup(path);
    const char *name = basename(copy);
    return xstrdup(streq(name, "/") || streq(name, "..") ? "." : name);
}

bool tar_path_is_too_deep(const char *path) {
    size_t depth = 0;
    for (; (path = strchr(path, '/')); path++)
        depth++;
    return depth > TAR_MAX_DEPTH;
}

static la_ssize_t on_write(struct archive *archive, void *context, const void *bytes, size_t count) {
    Transfer *transfer = context;
    if (transfer->failure == 0)
        transfer->failure =
            transfer->stream.transfer(transfer->stream.context, &(Str){bytes, count}, transfer->err);
    return transfer->failure < 0 ? -1 : (la_ssize_t)count;
}

typedef struct {
    Transfer transfer;
    struct archive_entry_linkresolver *links;
    const TarSources *sources;
    size_t current;
} Packing;

static int pack_content(Packing *packing, int fd, const char *label, int64_t size) {
    static char block[BLOCK_SIZE];
    while (size > 0) {
        ssize_t n = read(fd, block, MIN(sizeof(block), (uint64_t)size));
        if (n <= 0)
            return n < 0 ? fail_errno(packing->transfer.err, "cannot read %s", label)
                         : fail(packing->transfer.err, -EAGAIN, "%s shrank while it was read; try again",
                                label);
        if (archive_write_data(packing->transfer.archive, block, (size_t)n) < 0)
            return archive_failure(&packing->transfer);
        size -= n;
    }
    return 0;
}

static char *path_of(const Packing *packing, const char *label) {
    const TarSources *sources = packing->sources;
    return xasprintf("%s%s", sources->paths.items[packing->current],
                     label + strlen(sources->names.items[packing->current]));
}

static TarChoice choose(const Packing *packing, const char *label) {
    const TarSources *sources = packing->sources;
    if (!sources->choose)
        return TAR_KEEP;
    _free_ char *path = path_of(packing, label);
    return sources->choose(sources->context, path);
}

/* Returns 1 if its content has to follow. */
static int pack_header(Packing *packing, struct stat status, const char *label, const char *target) {
    _cleanup_(archive_entry_freep) struct archive_entry *entry = archive_entry_new(), *deferred = NULL;
    if (packing->sources->is_for_digest)
        status.st_mtime = status.st_uid = status.st_gid = 0;
    archive_entry_copy_stat(entry, &status);
    archive_entry_copy_pathname(entry, label);
    archive_entry_copy_symlink(entry, target);
    archive_entry_linkify(packing->links, &entry, &deferred);
    if (archive_write_header(packing->transfer.archive, entry) < ARCHIVE_WARN)
        return archive_failure(&packing->transfer);
    return S_ISREG(status.st_mode) && !archive_entry_hardlink(entry);
}

static int pack_bytes(Packing *packing, struct stat status, const char *label, Str bytes) {
    status.st_size = (off_t)bytes.len;
    status.st_nlink = 1;
    TRY(pack_header(packing, status, label, NULL));
    return archive_write_data(packing->transfer.archive, bytes.ptr, bytes.len) < 0
               ? archive_failure(&packing->transfer)
               : 0;
}

/* A header needs the size first. Files that the kernel makes up take no blocks, and claim to have no bytes
 * or one page, so those are read before their header is written. */
static int pack_file(Packing *packing, int fd, const struct stat *status, const char *label) {
    Error *err = packing->transfer.err;
    if (status->st_blocks > 0 || status->st_size > MAX_PAGE_SIZE || status->st_nlink > 1)
        return TRY(pack_header(packing, *status, label, NULL))
                   ? pack_content(packing, fd, label, status->st_size)
                   : 0;

    _buf_ Buf bytes = {};
    int r = read_all(fd, MAX_UNSIZED, &bytes);
    if (r == -EFBIG)
        return fail(err, r, "%s does not give its size, and has over %d MiB; use `airlock file read`", label,
                    MAX_UNSIZED >> 20);
    return r < 0 ? fail_code(err, r, "cannot read %s", label)
                 : pack_bytes(packing, *status, label, buf_str(&bytes));
}

static int pack_link(Packing *packing, int dir, const char *name, const struct stat *status,
                     const char *label) {
    _free_ char *target = xcalloc(1, PATH_MAX);
    if (readlinkat(dir, name, target, PATH_MAX - 1) < 0)
        return fail_errno(packing->transfer.err, "cannot read %s", label);
    return pack_header(packing, *status, label, target);
}

/* Returns 1 if the filter has left the entry out, or has given its content. */
static int pack_filtered(Packing *packing, const struct stat *status, const char *label, bool is_named) {
    const TarFilter *filter = packing->sources->filter;
    if (!filter)
        return 0;
    _free_ char *path = path_of(packing, label);
    _cleanup_(tar_entry_free) TarEntry entry = {path, status->st_mode & S_IFMT, is_named};
    int verdict = TRY(filter->judge(filter->context, &entry, packing->transfer.err));
    if (verdict == TAR_PASS_CONTENT)
        TRY(pack_bytes(packing, *status, label, buf_str(&entry.content)));
    return verdict != TAR_PASS;
}

static int pack_entry(Packing *packing, int dir, const char *name, const char *label, bool follow) {
    Error *err = packing->transfer.err;
    struct stat status;
    TarChoice choice = choose(packing, label);
    if (choice != TAR_SKIP && fstatat(dir, name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(err, "cannot read %s", follow ? name : label);
    if (choice == TAR_SKIP || (choice == TAR_LOOK_INSIDE && !S_ISDIR(status.st_mode)))
        return 0;
    if (!S_ISLNK(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return follow ? fail(err, -EINVAL, "%s is neither a file nor a folder", name) : 0;
    if (strlen(label) >= PATH_MAX || tar_path_is_too_deep(label))
        return fail(err, -EINVAL, "%.200s... lies too deep; copy it on its own", label);
    if (TRY(pack_filtered(packing, &status, label, follow)))
        return 0;
    if (S_ISLNK(status.st_mode))
        return pack_link(packing, dir, name, &status, label);

    _close_ int fd = open_at(dir, name, O_RDONLY | O_NONBLOCK | (follow ? 0 : O_NOFOLLOW), 0);
    if (fd < 0)
        return fail_code(err, fd, "cannot read %s", label);
    if (S_ISREG(status.st_mode))
        return pack_file(packing, fd, &status, label);
    if (choice == TAR_KEEP)
        TRY(pack_header(packing, status, label, NULL));

    _strv_ Strv names = {};
    int r = list_folder(fd, ".", &names);
    if (r < 0)
        return fail_code(err, r, "cannot list %s", label);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *below = xasprintf("%s/%s", label, names.items[i]);
        TRY(pack_entry(packing, fd, names.items[i], below, false));
    }
    return 0;
}

int tar_pack_sources(const TarSources *sources, TarStream out, Error *err) {
    _cleanup_(archive_entry_linkresolver_freep) struct archive_entry_linkresolver *links =
        archive_entry_linkresolver_new();
    Packing packing = {{out, archive_write_new(), 0, err}, links, sources};
    _cleanup_(archive_freep) struct archive *archive = packing.transfer.archive;

    /* GNU's flavour takes names of any length and any bytes. */
    archive_write_set_format_gnutar(archive);
    archive_write_set_bytes_per_block(archive, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR_GNUTAR);
    int r = archive_write_open(archive, &packing.transfer, NULL, on_write, NULL) < 0
                ? archive_failure(&packing.transfer)
                : 0;
    for (size_t *i = &packing.current; r == 0 && *i < sources->paths.count; ++*i)
        r = pack_entry(&packing, AT_FDCWD, sources->paths.items[*i], sources->names.items[*i], true);
    if (r < 0)
        packing.transfer.failure = r; /* so that no end mark makes it look whole */
    return archive_write_close(archive) < 0 || r < 0 ? archive_failure(&packing.transfer) : 0;
}

void tar_sources_free(TarSources *sources) {
    strv_free(&sources->paths);
    strv_free(&sources->names);
}

int tar_pack(const char *path, TarStream out, Error *err) {
    _free_ char *name = tar_base_name(path);
    _cleanup_(tar_sources_free) TarSources sources = {};
    STRV_ADD(&sources.paths, path);
    STRV_ADD(&sources.names, name);
    return tar_pack_sources(&sources, out, err);
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **bytes) {
    Transfer *transfer = context;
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
    Transfer transfer;
    const TarDestination *destination;
    int root;
    char *root_path; /* absolute, and "" for "/" */
    char *top_path;  /* that, or with `top` after it if the stream becomes an entry of the root */
    bool made_root;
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
static int place(const Unpacking *unpacking, const char *name, Buf *path, Error *err) {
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

static int set_mode_and_time(int fd, mode_t mode, time_t modified) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = modified}};
    return fchmod(fd, mode & PERMISSIONS) < 0 || futimens(fd, times) < 0 ? negative_errno() : 0;
}

static int write_content(Unpacking *unpacking, int fd, struct archive_entry *entry) {
    for (;;) {
        const void *bytes;
        size_t count;
        la_int64_t offset;
        int r = archive_read_data_block(unpacking->transfer.archive, &bytes, &count, &offset);
        if (r == ARCHIVE_EOF)
            break;
        if (r < ARCHIVE_WARN)
            return unpacking->transfer.failure = archive_failure(&unpacking->transfer);
        TRY(lseek(fd, offset, SEEK_SET) < 0 ? negative_errno() : write_all(fd, (Str){bytes, count}));
    }
    return ftruncate(fd, archive_entry_size(entry)) < 0 ? negative_errno() : 0;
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
    _close_ int fd =
        place(unpacking, name, &path, NULL) ?: open_beneath(unpacking->root, buf_cstr(&path), O_PATH);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           tfind(&status.st_ino, &unpacking->files, compare_inodes);
}

static int make_hard_link(Unpacking *unpacking, const char *target, int parent, const char *name) {
    _buf_ Buf path = {};
    const char *leaf;
    if (place(unpacking, target, &path, NULL) < 0)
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
    _close_ int fd = TRY(open_at(parent, name, O_WRONLY | O_CREAT | O_EXCL, 0600));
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
    _close_ int parent = TRY(open_parent(unpacking, path, &leaf));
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

/* The user named this one, and will follow it if it is a link. */
static bool is_top(const Unpacking *unpacking, const char *path) {
    return unpacking->top && streq(path, unpacking->top);
}

static int read_content(Unpacking *unpacking, size_t size, Buf *out) {
    char *bytes = memset(buf_reserve(out, size + 1), 0, size); /* a file may end in a hole */
    buf_commit(out, size);
    return archive_read_data(unpacking->transfer.archive, bytes, size) < 0
               ? archive_failure(&unpacking->transfer)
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

static int unpack_entries(Unpacking *unpacking) {
    Transfer *transfer = &unpacking->transfer;
    for (;;) {
        struct archive_entry *entry;
        int r = archive_read_next_header(transfer->archive, &entry);
        if (r == ARCHIVE_EOF)
            return 0;
        if (r < ARCHIVE_WARN || r == ARCHIVE_RETRY || !archive_entry_pathname(entry))
            return archive_failure(transfer);
        if (unpacking->root < 0)
            TRY(open_destination(unpacking, archive_entry_filetype(entry) == AE_IFDIR));

        _buf_ Buf path = {};
        TRY(place(unpacking, archive_entry_pathname(entry), &path, transfer->err));
        if (is_top(unpacking, buf_cstr(&path)) &&
            (archive_entry_filetype(entry) == AE_IFLNK || archive_entry_hardlink(entry)))
            return fail(transfer->err, -EINVAL, "the tar stream would turn the destination into a link");

        _cleanup_(tar_entry_free) TarEntry shown = {};
        int verdict = TRY(ask_filter(unpacking, entry, buf_cstr(&path), &shown));
        if (verdict == TAR_LEAVE_OUT)
            continue;
        buf_append(&path, str_from(shown.suffix));
        unpacking->content = shown.has_content || verdict == TAR_PASS_CONTENT ? &shown.content : NULL;
        r = make_entry(unpacking, entry, buf_cstr(&path));
        unpacking->content = NULL;
        if (r == -ELOOP)
            return fail(transfer->err, -EINVAL, "%.200s lies behind a symbolic link, which is not followed",
                        buf_cstr(&path));
        if (r < 0)
            return transfer->failure ?: fail_code(transfer->err, r, "cannot write %.200s", buf_cstr(&path));
    }
}

int tar_unpack(const TarDestination *destination, TarStream in, Error *err) {
    _cleanup_(unpacking_free) Unpacking unpacking = {
        .transfer = {in, archive_read_new(), 0, err}, .destination = destination, .root = -1};
    archive_read_support_format_tar(unpacking.transfer.archive);
    if (archive_read_open(unpacking.transfer.archive, &unpacking.transfer, NULL, on_read, NULL) < 0)
        return archive_failure(&unpacking.transfer);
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
