#include "store/file_diff.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fs.h"
#include "store/sparse.h"

enum {
    EXTENTS_AT_ONCE = 1024
};

static void add_pages(Ranges *ranges, uint64_t start, uint64_t end) {
    ranges_add(ranges, start - start % SPARSE_PAGE, pages_in(end) * SPARSE_PAGE);
}

int file_can_diff_quickly(int file) {
    struct statfs filesystem;
    return fstatfs(file, &filesystem) < 0 ? negative_errno() : filesystem.f_type == XFS_SUPER_MAGIC;
}

int file_extents(int file, bool flush, Extents *ret) {
    if (!TRY(file_can_diff_quickly(file)))
        return -EOPNOTSUPP;

    _free_ struct fiemap *query = xcalloc(1, sizeof(*query) + EXTENTS_AT_ONCE * sizeof(struct fiemap_extent));
    for (uint64_t at = 0;;) {
        *query =
            (struct fiemap){at, FIEMAP_MAX_OFFSET - at, flush ? FIEMAP_FLAG_SYNC : 0, 0, EXTENTS_AT_ONCE};
        if (ioctl(file, FS_IOC_FIEMAP, query) < 0)
            return negative_errno();
        for (size_t i = 0; i < query->fm_mapped_extents; i++) {
            const struct fiemap_extent *found = &query->fm_extents[i];
            at = found->fe_logical + found->fe_length;
            if (!(found->fe_flags & FIEMAP_EXTENT_UNWRITTEN))
                ARRAY_PUSH(ret, (Extent){found->fe_logical, at, found->fe_physical,
                                         found->fe_flags & FIEMAP_EXTENT_SHARED});
        }
        if (query->fm_mapped_extents < EXTENTS_AT_ONCE)
            return 0;
    }
}

int file_data_ranges(int file, Ranges *ret) {
    for (off_t start, end = 0;;) {
        if ((start = lseek(file, end, SEEK_DATA)) < 0 || (end = lseek(file, start, SEEK_HOLE)) < 0)
            return errno == ENXIO ? 0 : negative_errno();
        add_pages(ret, (uint64_t)start, (uint64_t)end);
    }
}

#define NO_ADDRESS UINT64_MAX

/* The address of the byte at `at`. It lowers `*until` to the end of that extent or hole. `*index` is a cursor
 * for calls with increasing `at`. */
static uint64_t address_at(const Extents *extents, size_t *index, uint64_t at, uint64_t *until) {
    while (*index < extents->count && extents->items[*index].end <= at)
        ++*index;
    if (*index == extents->count)
        return NO_ADDRESS;
    const Extent *extent = &extents->items[*index];
    *until = MIN(*until, extent->start <= at ? extent->end : extent->start);
    return extent->start <= at ? extent->address + (at - extent->start) : NO_ADDRESS;
}

static void extents_free(Extents *extents) {
    free(extents->items);
}

static int compare_addresses(int before, int after, Ranges *ret) {
    _cleanup_(extents_free) Extents old = {}, new = {};
    struct stat one, other;
    if (fstat(before, &one) < 0 || fstat(after, &other) < 0 || one.st_dev != other.st_dev)
        return -EOPNOTSUPP;
    TRY(file_extents(before, true, &old));
    TRY(file_extents(after, true, &new));
    size_t i = 0, j = 0;
    for (uint64_t at = 0, until; at < UINT64_MAX; at = until) {
        until = UINT64_MAX;
        uint64_t was = address_at(&old, &i, at, &until), is = address_at(&new, &j, at, &until);

        /* Data that is written during this call may have no address yet, which is reported as zero. */
        if (was != is || is == 0)
            add_pages(ret, at, until);
    }
    return 0;
}

/* Within `ranges`, adds the pages that differ to `ret`. Unless `copy_to` is -1, also writes them there. */
static int compare_data(int before, int after, const Ranges *ranges, int copy_to, Ranges *ret) {
    _free_ char *old = xcalloc(2, WINDOW_SIZE);
    char *new = old + WINDOW_SIZE;
    ARRAY_FOR_EACH(range, ranges) {
        for (uint64_t at = range->start, size; at < range->end; at += size) {
            size = MIN(range->end - at, WINDOW_SIZE);
            TRY(offload_check() ?: read_padded(before, old, size, at) ?: read_padded(after, new, size, at));
            for (size_t start = 0, end; start < size; start = end + SPARSE_PAGE) {
                for (end = start; end < size && memcmp(old + end, new + end, SPARSE_PAGE) != 0;)
                    end += SPARSE_PAGE;
                ranges_add(ret, at + start, at + end);
                if (copy_to >= 0 && end > start)
                    TRY(disk_reserve_check(copy_to, end - start)
                            ?: write_all_at(copy_to, (Str){new + start, end - start}, at + start));
            }
        }
    }
    return 0;
}

static int compare_all_data(int before, int after, int copy_to, Ranges *ret) {
    _ranges_ Ranges old = {}, new = {};
    TRY(file_data_ranges(before, &old));
    TRY(file_data_ranges(after, &new));
    ranges_unite(&new, &old);
    return compare_data(before, after, &new, copy_to, ret);
}

int file_differences(int before, int after, Ranges *ret) {
    int r = compare_addresses(before, after, ret);
    return r == -EOPNOTSUPP ? compare_all_data(before, after, -1, ret) : r;
}

int file_update(int from, int to) {
    _ranges_ Ranges differing = {};
    return compare_all_data(to, from, to, &differing);
}

int file_try_clone(int from, int to) {
    if (ioctl(to, FICLONE, from) == 0)
        return 1;
    return errno == ENOSPC || errno == EIO ? negative_errno() : 0;
}

int file_clone_ranges(int from, int to, const Ranges *ranges) {
    ARRAY_FOR_EACH(range, ranges) {
        struct file_clone_range request = {from, range->start, range->end - range->start, range->start};
        if (ioctl(to, FICLONERANGE, &request) < 0)
            return negative_errno();
    }
    return 0;
}

int file_punch(int file, const Ranges *ranges) {
    static const char zeroes[SPARSE_PAGE];
    ARRAY_FOR_EACH(range, ranges) {
        if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range->start,
                      (off_t)(range->end - range->start)) == 0)
            continue;
        TRY(errno == EOPNOTSUPP ? 0 : negative_errno());
        for (uint64_t at = range->start; at < range->end; at += SPARSE_PAGE)
            TRY(write_all_at(file, (Str){zeroes, SPARSE_PAGE}, at));
    }
    return 0;
}

int file_merge(int changes, int before, int to) {
    _ranges_ Ranges written = {}, differing = {};
    TRY(file_data_ranges(changes, &written));
    return compare_data(before, changes, &written, to, &differing);
}
