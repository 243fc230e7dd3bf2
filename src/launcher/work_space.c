#include "launcher/work_space.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"

/* From the kernel's fs/xfs/libxfs/xfs_fs.h, which it does not install. */
typedef struct {
    uint32_t block_size, unused[6], max_inode_percent;
    uint64_t data_blocks, unused_2[5];
    uint32_t unused_3[3], flags, unused_4[3];
} XfsGeometry;

typedef struct {
    uint64_t data_blocks;
    uint32_t max_inode_percent;
} XfsGrowth;

#define XFS_IOC_FSGEOMETRY_V1 _IOR('X', 100, XfsGeometry)
#define XFS_IOC_FSGROWFSDATA _IOW('X', 110, XfsGrowth)
#define XFS_FSOP_GEOM_FLAGS_REFLINK (1U << 20)

#define LEFT_BY_TRIM (32 * MIB)

enum {
    EXTENTS_AT_ONCE = 1024
};

typedef struct {
    uint64_t start, length; /* in the image */
} Extent;

typedef struct {
    Extent *items;
    size_t count;
} Extents;

static void extents_free(Extents *extents) {
    free(extents->items);
}
#define _extents_ _cleanup_(extents_free)

bool xfs_has_reflinks(int fd) {
    struct statfs filesystem;
    XfsGeometry geometry;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == XFS_SUPER_MAGIC &&
           ioctl(fd, XFS_IOC_FSGEOMETRY_V1, &geometry) == 0 && geometry.block_size == WORK_BLOCK_SIZE &&
           geometry.flags & XFS_FSOP_GEOM_FLAGS_REFLINK;
}

int work_space_measure(const WorkSpace *space, WorkUsage *ret) {
    struct statfs inside, outside;
    struct stat filler;
    if (fstatfs(space->filler, &inside) < 0 || fstatfs(space->image, &outside) < 0 ||
        fstat(space->filler, &filler) < 0)
        return negative_errno();
    uint64_t taken = (inside.f_blocks - inside.f_bavail) * WORK_BLOCK_SIZE;
    *ret = (WorkUsage){.used = taken - MIN(taken, (uint64_t)filler.st_size),
                       .free = inside.f_bavail * WORK_BLOCK_SIZE,
                       .filler = (uint64_t)filler.st_size,
                       .host_free = outside.f_bavail * (uint64_t)outside.f_frsize};
    return 0;
}

/* Finds the blocks that hold the filler's bytes from `start` to `end`. */
static int map_filler(const WorkSpace *space, uint64_t start, uint64_t end, Extents *out) {
    _free_ struct fiemap *map = xcalloc(1, sizeof(*map) + EXTENTS_AT_ONCE * sizeof(*map->fm_extents));
    while (start < end) {
        *map =
            (struct fiemap){.fm_start = start, .fm_length = end - start, .fm_extent_count = EXTENTS_AT_ONCE};
        if (ioctl(space->filler, FS_IOC_FIEMAP, map) < 0)
            return negative_errno();
        if (map->fm_mapped_extents == 0)
            break;
        out->items = xrealloc(out->items, out->count + map->fm_mapped_extents, sizeof(Extent));
        for (size_t i = 0; i < map->fm_mapped_extents; i++) {
            const struct fiemap_extent *extent = &map->fm_extents[i];
            uint64_t from = MAX(start, extent->fe_logical);
            start = MIN(end, extent->fe_logical + extent->fe_length);
            if ((extent->fe_flags & ~(uint32_t)FIEMAP_EXTENT_LAST) != FIEMAP_EXTENT_UNWRITTEN ||
                start <= from)
                return -EUCLEAN;
            out->items[out->count++] =
                (Extent){extent->fe_physical + from - extent->fe_logical, start - from};
        }
    }
    return 0;
}

static int allocate(int file, int mode, Extent extent) {
    return TEMP_FAILURE_RETRY(fallocate(file, mode, (off_t)extent.start, (off_t)extent.length)) < 0
               ? negative_errno()
               : 0;
}

static int punch(const WorkSpace *space, Extent extent) {
    return allocate(space->image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, extent);
}

static int punch_all(const WorkSpace *space, const Extents *extents) {
    FOR_EACH_OF(extent, extents->items, extents->count)
        TRY(punch(space, *extent));
    return 0;
}

static int cut_filler(const WorkSpace *space, uint64_t size) {
    return ftruncate(space->filler, (off_t)size) < 0 ? negative_errno() : 0;
}

/* The flush comes first, or a power cut could give the blocks back to the files that had them before. */
static int punch_filler(const WorkSpace *space, uint64_t start, uint64_t end, Extents *out) {
    if (fsync(space->filler) < 0)
        return negative_errno();
    return map_filler(space, start, end, out) ?: punch_all(space, out);
}

int work_space_take(const WorkSpace *space, uint64_t bytes) {
    _extents_ Extents extents = {};
    WorkUsage usage;
    TRY(work_space_measure(space, &usage));
    TRY(map_filler(space, usage.filler - bytes, usage.filler, &extents));
    FOR_EACH_OF(extent, extents.items, extents.count) {
        int r = allocate(space->image, 0, *extent);
        if (r < 0) {
            punch_all(space, &extents);
            return r;
        }
    }
    return cut_filler(space, usage.filler - bytes);
}

int work_space_grow(const WorkSpace *space, uint64_t bytes) {
    XfsGeometry geometry;
    if (ioctl(space->filler, XFS_IOC_FSGEOMETRY_V1, &geometry) < 0)
        return negative_errno();
    const Extent added = {geometry.data_blocks * WORK_BLOCK_SIZE, bytes};
    int r = allocate(space->image, 0, added);
    if (r < 0) {
        punch(space, added);
        return r;
    }

    /* XFS cannot be mounted from an image that is shorter than it. */
    const XfsGrowth growth = {geometry.data_blocks + bytes / WORK_BLOCK_SIZE, geometry.max_inode_percent};
    return fsync(space->image) < 0 || ioctl(space->loop, LOOP_SET_CAPACITY) < 0 ||
                   ioctl(space->filler, XFS_IOC_FSGROWFSDATA, &growth) < 0
               ? negative_errno()
               : 0;
}

int work_space_release(const WorkSpace *space, uint64_t bytes) {
    _extents_ Extents extents = {};
    WorkUsage usage;
    TRY(work_space_measure(space, &usage));

    /* The size changes only once all the blocks are there. Nothing past it has been punched. */
    int r = allocate(space->filler, FALLOC_FL_KEEP_SIZE, (Extent){usage.filler, bytes});
    TRY(cut_filler(space, r < 0 ? usage.filler : usage.filler + bytes));
    return r ?: punch_filler(space, usage.filler, usage.filler + bytes, &extents);
}

int work_space_trim(const WorkSpace *space) {
    WorkUsage usage;
    TRY(work_space_measure(space, &usage));
    return usage.free < LEFT_BY_TRIM + MIB
               ? 0
               : work_space_release(space, (usage.free - LEFT_BY_TRIM) / MIB * MIB);
}

static int compare_extents(const void *a, const void *b) {
    uint64_t first = ((const Extent *)a)->start, second = ((const Extent *)b)->start;
    return (first > second) - (first < second);
}

static int allocate_between(const WorkSpace *space, Extents *holes, uint64_t size) {
    uint64_t start = 0;
    *APPEND(holes->items, holes->count) = (Extent){size, 0};
    qsort(holes->items, holes->count, sizeof(Extent), compare_extents);
    FOR_EACH_OF(hole, holes->items, holes->count) {
        if (hole->start > start)
            TRY(allocate(space->image, 0, (Extent){start, hole->start - start}));
        start = hole->start + hole->length;
    }
    return 0;
}

static int match_holes(const WorkSpace *space) {
    _extents_ Extents holes = {};
    XfsGeometry geometry;
    WorkUsage usage;
    struct stat image;
    TRY(work_space_measure(space, &usage));
    TRY(cut_filler(space, usage.filler));
    TRY(punch_filler(space, 0, usage.filler, &holes));
    if (ioctl(space->filler, XFS_IOC_FSGEOMETRY_V1, &geometry) < 0)
        return negative_errno();
    uint64_t size = geometry.data_blocks * WORK_BLOCK_SIZE;
    int r = allocate_between(space, &holes, size);
    if (fstat(space->image, &image) < 0)
        return negative_errno();

    /* Some filesystems report success and allocate nothing. Others, when full, refuse to allocate even blocks
     * that the file has already. */
    bool is_allocated = (uint64_t)image.st_blocks * 512 >= size - usage.filler;
    if (r == 0 && !is_allocated)
        return -EOPNOTSUPP;
    return r == -ENOSPC && is_allocated ? 0 : r;
}

int work_space_repair(const WorkSpace *space) {
    int r = match_holes(space);
    return r == -ENOSPC ? work_space_trim(space) ?: match_holes(space) : r;
}
