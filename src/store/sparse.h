/* Large sparse files, read and written a window at a time. All of this blocks. */
#pragma once

#include "base/macro.h"

enum {
    SPARSE_PAGE = 4 * KIB,
    WINDOW_PAGES = 256,
    WINDOW_SIZE = WINDOW_PAGES * SPARSE_PAGE,
};

/* Kept free for the sandboxes that are running. */
#define DISK_RESERVE (128 * MIB)

#define NO_WINDOW UINT64_MAX

/* `top`, wherever it has no hole, laid over `bottom`. Either may be -1. */
typedef struct {
    int bottom, top;
    uint64_t size;
} Layers;

Layers layers_of(int file);

/* Goes through Layers from their start to their end. */
typedef struct {
    Layers layers;
    struct {
        uint64_t start, end;
    } data[2]; /* the stretch of each layer that is being read */
} WindowReader;

/* The first window at or after `offset` that has any data, or NO_WINDOW. */
int window_find(WindowReader *reader, uint64_t offset, uint64_t *ret);
int window_read(WindowReader *reader, uint64_t offset, char *window);

/* Leaves pages of zeroes as holes. */
int window_write(int file, uint64_t offset, const char *window);

bool page_is_zero(const char *page);

/* Into an empty file. Shares blocks where the filesystem can. */
int layers_flatten(const Layers *layers, int out);

/* -ENOSPC if that many more bytes would eat into the reserve of the filesystem of `file`. */
int disk_reserve_check(int file, uint64_t bytes);

/* Whether holes begin and end exactly where writes left them. They do not on ZFS, for one. Empties `file`. */
int holes_are_exact(int file);
