#include "store/sparse.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"

static const char zeroes[SPARSE_PAGE];

bool page_is_zero(const char *page) {
    return memcmp(page, zeroes, SPARSE_PAGE) == 0;
}

int read_padded(int file, char *out, size_t count, uint64_t offset) {
    for (size_t done = 0; done < count;) {
        ssize_t n = pread(file, out + done, count - done, (off_t)(offset + done));
        if (n < 0 && errno != EINTR)
            return negative_errno();
        if (n == 0)
            memset(out + done, 0, count - done);
        done = n == 0 ? count : done + (size_t)MAX(n, 0);
    }
    return 0;
}

Layers layers_of(int file) {
    struct stat status;
    return (Layers){file, -1, fstat(file, &status) < 0 ? 0 : (uint64_t)status.st_size};
}

static int file_of(const WindowReader *reader, size_t layer) {
    return layer == 0 ? reader->layers.bottom : reader->layers.top;
}

/* Moves on to the first stretch of data that ends after `offset`. */
static int advance(WindowReader *reader, size_t layer, uint64_t offset) {
    int file = file_of(reader, layer);
    if (reader->data[layer].end > offset)
        return 0;
    off_t start = file < 0 ? -1 : lseek(file, (off_t)offset, SEEK_DATA),
          end = start < 0 ? -1 : lseek(file, start, SEEK_HOLE);
    if (end < 0 && file >= 0 && errno != ENXIO)
        return negative_errno();
    reader->data[layer].start = end < 0 ? UINT64_MAX : (uint64_t)start;
    reader->data[layer].end = end < 0 ? UINT64_MAX : (uint64_t)end;
    return 0;
}

int window_find(WindowReader *reader, uint64_t offset, uint64_t *ret) {
    uint64_t first = UINT64_MAX;
    TRY(offload_check());
    for (size_t layer = 0; layer < COUNT(reader->data); layer++) {
        TRY(advance(reader, layer, offset));
        first = MIN(first, MAX(reader->data[layer].start, offset));
    }
    *ret = first < reader->layers.size ? first - first % WINDOW_SIZE : NO_WINDOW;
    return 0;
}

int window_read(WindowReader *reader, uint64_t offset, char *window) {
    uint64_t limit = MIN(offset + WINDOW_SIZE, reader->layers.size);
    memset(window, 0, WINDOW_SIZE);
    for (size_t layer = 0; layer < COUNT(reader->data); layer++) {
        for (uint64_t at = offset, end; at < limit; at = end) {
            TRY(advance(reader, layer, at));
            uint64_t start = MAX(reader->data[layer].start, at);
            end = MIN(reader->data[layer].end, limit);
            if (start < end)
                TRY(read_all_at(file_of(reader, layer), window + (start - offset), end - start, start));
        }
    }
    return 0;
}

int window_write(int file, uint64_t offset, const char *window) {
    TRY(disk_reserve_check(file, WINDOW_SIZE));
    for (size_t start = 0, end; start < WINDOW_SIZE; start = end + SPARSE_PAGE) {
        for (end = start; end < WINDOW_SIZE && !page_is_zero(window + end);)
            end += SPARSE_PAGE;
        TRY(write_all_at(file, (Str){window + start, end - start}, offset + start));
    }
    return 0;
}

int layers_flatten(const Layers *layers, int out) {
    if (layers->top < 0 && ioctl(out, FICLONE, layers->bottom) == 0)
        return 0;

    _free_ char *window = xcalloc(1, WINDOW_SIZE);
    WindowReader reader = {*layers};
    for (uint64_t offset = 0;; offset += WINDOW_SIZE) {
        TRY(window_find(&reader, offset, &offset));
        if (offset == NO_WINDOW)
            return ftruncate(out, (off_t)layers->size) < 0 ? negative_errno() : 0;
        TRY(window_read(&reader, offset, window));
        TRY(window_write(out, offset, window));
    }
}

int holes_are_exact(int file) {
    const off_t start = (off_t)WINDOW_SIZE + sysconf(_SC_PAGESIZE), end = start + sysconf(_SC_PAGESIZE);
    if (ftruncate(file, 0) < 0 || ftruncate(file, (off_t)4 * WINDOW_SIZE) < 0)
        return negative_errno();
    for (off_t offset = start; offset < end; offset += SPARSE_PAGE)
        TRY(write_all_at(file, (Str){zeroes, SPARSE_PAGE}, (uint64_t)offset));
    if (fsync(file) < 0)
        return negative_errno();
    bool is_exact = lseek(file, 0, SEEK_DATA) == start && lseek(file, start, SEEK_HOLE) == end;
    return ftruncate(file, 0) < 0 ? negative_errno() : is_exact;
}
