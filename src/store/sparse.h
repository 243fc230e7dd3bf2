/* Reads and writes large sparse files, such as a guest's disk and memory, in windows of 1 MiB. Holes are
 * skipped, so the cost depends on the data in a file and not on its size. These calls block, so run them
 * on a worker thread. */
#pragma once

#include "store/space.h"

enum {
    SPARSE_PAGE = 4 * KIB,
    WINDOW_PAGES = 256,
    WINDOW_SIZE = WINDOW_PAGES * SPARSE_PAGE,
};

#define NO_WINDOW UINT64_MAX

/* Two files seen as one: `top` where it has data, and `bottom` where `top` has a hole. Either may be -1. */
typedef struct {
    int bottom, top;
    uint64_t size;
} Layers;

/* A single file as Layers. */
Layers layers_of(int file);

/* Reads Layers at increasing offsets. */
typedef struct {
    Layers layers;
    struct {
        uint64_t start, end;
    } data[2]; /* the range of data that is being read in each layer */
} WindowReader;

/* Finds the first window at or after `offset` that has any data, or gives NO_WINDOW. */
int window_find(WindowReader *reader, uint64_t offset, uint64_t *ret);
int window_read(WindowReader *reader, uint64_t offset, char *window);

/* Leaves pages of zeroes as holes. */
int window_write(int file, uint64_t offset, const char *window);

bool page_is_zero(const char *page);

/* Rounded up. */
static inline uint64_t pages_in(uint64_t bytes) {
    return (bytes + SPARSE_PAGE - 1) / SPARSE_PAGE;
}

/* Gives zeroes for whatever lies beyond the end of the file. */
int read_padded(int file, char *out, size_t count, uint64_t offset);

/* Copies into the empty file `out`, sharing blocks where the filesystem can. */
int layers_flatten(const Layers *layers, int out);

/* Returns 1 if holes on the filesystem of `file` begin and end exactly where writes left them, and 0 if
 * not, as on ZFS. It empties `file`. */
int holes_are_exact(int file);
