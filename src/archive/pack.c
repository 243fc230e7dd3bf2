/* The stream is in GNU's format, which takes names of any length and any bytes.
 *
 * libarchive reads that format's sparse files, but does not write them, and its pax writer cuts a sparse
 * file's long name short. So a sparse file is given to libarchive as an ordinary one that holds only its
 * data, and we then add the map of its extents to the header. To allow that, libarchive's output waits in a
 * buffer of ours. */
#include "archive/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

enum {
    BLOCK_SIZE = 30 * KIB, /* whole tar records, within one message of the guest channel */
    MAX_PAGE_SIZE = 64 * KIB,
    MAX_UNSIZED = 32 * MIB,
    MIN_HOLES = 1 * MIB,   /* in all; a file with no more than that goes as an ordinary one */
    MAX_EXTENTS = 1 << 16, /* of one file; any holes after them go as zeroes */
};

DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

typedef struct {
    TarTransfer transfer;
    struct archive_entry_linkresolver *links;
    const TarSources *sources;
    size_t current; /* of the sources */
    Buf unsent;
} Packing;

/* After a failure the end mark is not sent, so that the stream does not look whole. */
static void packing_free(Packing *packing) {
    packing->transfer.failure = -ECANCELED;
    archive_free(packing->transfer.archive);
    archive_entry_linkresolver_free(packing->links);
    buf_free(&packing->unsent);
}

static la_ssize_t on_write(struct archive *archive, void *context, const void *bytes, size_t count) {
    Packing *packing = context;
    if (packing->transfer.failure < 0)
        return -1;
    buf_append(&packing->unsent, (Str){bytes, count});
    return (la_ssize_t)count;
}

/* Sends blocks for as long as at least `minimum` bytes are waiting. */
static int send_blocks(Packing *packing, size_t minimum) {
    const TarTransfer *transfer = &packing->transfer;
    while (buf_len(&packing->unsent) >= minimum) {
        Str block = str_head(buf_str(&packing->unsent), BLOCK_SIZE);
        size_t length = block.len;
        TRY(transfer->stream.transfer(transfer->stream.context, &block, transfer->err));
        buf_consume(&packing->unsent, length);
    }
    return 0;
}

static int write_data(Packing *packing, Str bytes) {
    if (archive_write_data(packing->transfer.archive, bytes.ptr, bytes.len) < 0)
        return tar_transfer_failure(&packing->transfer);
    return send_blocks(packing, BLOCK_SIZE);
}

static int pack_range(Packing *packing, int fd, const char *label, int64_t offset, int64_t end) {
    static char block[BLOCK_SIZE];
    while (offset < end) {
        ssize_t n = pread(fd, block, MIN(sizeof(block), (uint64_t)(end - offset)), offset);
        if (n <= 0)
            return n < 0 ? fail_errno(packing->transfer.err, "cannot read %s", label)
                         : fail(packing->transfer.err, -EAGAIN, "%s shrank while it was read; try again",
                                label);
        TRY(write_data(packing, (Str){block, (size_t)n}));
        offset += n;
    }
    return 0;
}

/* The ranges of a file that hold data, in order. The last ends where the file does, and may be empty. */
typedef struct {
    struct Extent {
        int64_t start, end;
    } *items;
    size_t count;
    int64_t holes; /* their size in all */
} Extents;

static void extents_free(Extents *extents) {
    free(extents->items);
}

/* Whatever the filesystem cannot tell us about counts as data. */
static Extents find_extents(int fd, int64_t size, bool may_have_holes) {
    Extents extents = {};
    for (int64_t at = 0, start, end; at < size; at = end) {
        start = at, end = size;
        if (may_have_holes && extents.count + 1 < MAX_EXTENTS) {
            off_t data = lseek(fd, at, SEEK_DATA);
            start = data >= at ? MIN(data, size) : data < 0 && errno == ENXIO ? size : at;
            off_t hole = lseek(fd, start, SEEK_HOLE);
            end = hole > start ? MIN(hole, size) : size;
        }
        *APPEND(extents.items, extents.count) = (struct Extent){start, end};
        extents.holes += start - at;
    }
    return extents;
}

/* Offsets and sizes in a header, from "Sparse Formats" and `struct oldgnu_header` in GNU tar's manual. */
enum {
    RECORD_SIZE = 512,
    NUMBER_SIZE = 12,
    CHECKSUM_AT = 148,
    CHECKSUM_SIZE = 8,
    TYPE_AT = 156,
    EXTENTS_AT = 386,
    REAL_SIZE_AT = 483,
    EXTENTS_IN_HEADER = 4,
    EXTENTS_IN_EXTENSION = 21,
};

/* In octal if it fits, and otherwise in binary after a byte of 0x80. */
static void put_number(char *field, uint64_t value) {
    if (value < UINT64_C(1) << 3 * (NUMBER_SIZE - 1)) {
        snprintf(field, NUMBER_SIZE, "%011" PRIo64, value);
        return;
    }
    for (size_t i = NUMBER_SIZE - 1; i > 0; i--, value >>= 8)
        field[i] = (char)value;
    field[0] = (char)0x80;
}

/* Fills `room` slots from the extent `first` on. The byte after them says whether another record follows. */
static void put_extents(char *slots, size_t room, const Extents *extents, size_t first) {
    for (size_t i = 0; i < room && first + i < extents->count; i++) {
        const struct Extent *extent = &extents->items[first + i];
        put_number(slots + 2 * i * NUMBER_SIZE, (uint64_t)extent->start);
        put_number(slots + (2 * i + 1) * NUMBER_SIZE, (uint64_t)(extent->end - extent->start));
    }
    slots[2 * room * NUMBER_SIZE] = (char)(first + room < extents->count);
}

/* Turns the header at the end of `stream` into that of a sparse file. */
static void mark_as_sparse(Buf *stream, const Extents *extents, int64_t size) {
    char *header = (char *)buf_str(stream).ptr + buf_len(stream) - RECORD_SIZE;
    header[TYPE_AT] = 'S';
    put_extents(header + EXTENTS_AT, EXTENTS_IN_HEADER, extents, 0);
    put_number(header + REAL_SIZE_AT, (uint64_t)size);

    unsigned checksum = 0;
    memset(header + CHECKSUM_AT, ' ', CHECKSUM_SIZE);
    for (size_t i = 0; i < RECORD_SIZE; i++)
        checksum += (uint8_t)header[i];
    snprintf(header + CHECKSUM_AT, CHECKSUM_SIZE, "%06o", checksum);

    for (size_t first = EXTENTS_IN_HEADER; first < extents->count; first += EXTENTS_IN_EXTENSION) {
        char extension[RECORD_SIZE] = {};
        put_extents(extension, EXTENTS_IN_EXTENSION, extents, first);
        buf_append(stream, (Str){extension, sizeof(extension)});
    }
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
    return sources->choose(sources->context, packing->current, path);
}

/* Returns 1 if the entry's content has to follow. `extents` is NULL unless it is a sparse file. */
static int pack_header(Packing *packing, struct stat status, const char *label, const char *target,
                       const Extents *extents) {
    _cleanup_(archive_entry_freep) struct archive_entry *entry = archive_entry_new(), *deferred = NULL;
    if (packing->sources->is_for_digest)
        status.st_mtime = status.st_uid = status.st_gid = 0;
    archive_entry_copy_stat(entry, &status);
    archive_entry_copy_pathname(entry, label);
    archive_entry_copy_symlink(entry, target);
    archive_entry_linkify(packing->links, &entry, &deferred);

    bool has_content = S_ISREG(status.st_mode) && !archive_entry_hardlink(entry);
    if (has_content && extents)
        archive_entry_set_size(entry, status.st_size - extents->holes);
    if (archive_write_header(packing->transfer.archive, entry) < ARCHIVE_WARN)
        return tar_transfer_failure(&packing->transfer);
    if (has_content && extents)
        mark_as_sparse(&packing->unsent, extents, status.st_size);
    return send_blocks(packing, BLOCK_SIZE) ?: has_content;
}

static int pack_bytes(Packing *packing, struct stat status, const char *label, Str bytes) {
    status.st_size = (off_t)bytes.len;
    status.st_nlink = 1;
    TRY(pack_header(packing, status, label, NULL, NULL));
    return write_data(packing, bytes);
}

static int pack_sized_file(Packing *packing, int fd, const struct stat *status, const char *label) {
    bool may_have_holes =
        !packing->sources->is_for_digest && status->st_blocks * S_BLKSIZE + MIN_HOLES < status->st_size;
    _cleanup_(extents_free) Extents extents = find_extents(fd, status->st_size, may_have_holes);
    if (!TRY(pack_header(packing, *status, label, NULL, extents.holes > 0 ? &extents : NULL)))
        return 0;
    FOR_EACH_OF(extent, extents.items, extents.count)
        TRY(pack_range(packing, fd, label, extent->start, extent->end));
    return 0;
}

/* A header needs the size first. Files that the kernel makes up take no blocks, and claim to have no bytes
 * or one page, so those are read before their header is written. */
static int pack_file(Packing *packing, int fd, const struct stat *status, const char *label) {
    Error *err = packing->transfer.err;
    if (status->st_blocks > 0 || status->st_size > MAX_PAGE_SIZE || status->st_nlink > 1)
        return pack_sized_file(packing, fd, status, label);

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
    return pack_header(packing, *status, label, target, NULL);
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

/* `label` is the entry's name in the stream. */
static int pack_entry(Packing *packing, int dir, const char *name, const char *label, bool is_named) {
    bool follow = is_named && !packing->sources->keeps_named_links;
    Error *err = packing->transfer.err;
    struct stat status;
    TarChoice choice = choose(packing, label);
    if (choice != TAR_SKIP && fstatat(dir, name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(err, "cannot read %s", is_named ? name : label);
    if (choice == TAR_SKIP || (choice == TAR_LOOK_INSIDE && !S_ISDIR(status.st_mode)))
        return 0;
    if (!S_ISLNK(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return is_named ? fail(err, -EINVAL, "%s is neither a file nor a folder", name) : 0;
    if (strlen(label) >= PATH_MAX || tar_path_is_too_deep(label))
        return fail(err, -EINVAL, "%.200s... lies too deep; copy it on its own", label);
    if (TRY(pack_filtered(packing, &status, label, is_named)))
        return 0;
    if (S_ISLNK(status.st_mode))
        return pack_link(packing, dir, name, &status, label);

    _close_ int fd = open_at(dir, name, O_RDONLY | O_NONBLOCK | (follow ? 0 : O_NOFOLLOW), 0);
    if (fd < 0)
        return fail_code(err, fd, "cannot read %s", label);
    if (S_ISREG(status.st_mode))
        return pack_file(packing, fd, &status, label);
    if (choice == TAR_KEEP)
        TRY(pack_header(packing, status, label, NULL, NULL));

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
    struct archive *archive = archive_write_new();
    _cleanup_(packing_free)
        Packing packing = {{out, archive, 0, err}, archive_entry_linkresolver_new(), sources};
    archive_entry_linkresolver_set_strategy(packing.links, ARCHIVE_FORMAT_TAR_GNUTAR);
    archive_write_set_format_gnutar(archive);
    archive_write_set_bytes_per_block(archive, 0);
    if (archive_write_open(archive, &packing, NULL, on_write, NULL) < 0)
        return tar_transfer_failure(&packing.transfer);

    for (size_t *i = &packing.current; *i < sources->paths.count; ++*i)
        TRY(pack_entry(&packing, AT_FDCWD, sources->paths.items[*i], sources->names.items[*i], true));
    return archive_write_close(archive) < 0 ? tar_transfer_failure(&packing.transfer)
                                            : send_blocks(&packing, 1);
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
