/* Where an image's documents and layers come from. */
#pragma once

#include "http/stream.h"

typedef struct ImageStore {
    /* `name` is a digest; in a registry a manifest's may be a tag, and on disk it may be a path. The source
     * lasts until the next call. */
    int (*open)(struct ImageStore *store, bool is_manifest, const char *name, HttpSource **ret, Error *err);
    void (*free)(struct ImageStore *store);
} ImageStore;

/* A folder, or a tar file that holds the same. */
int image_store_on_disk(const char *path, ImageStore **ret, Error *err);

/* A part of a file. */
typedef struct {
    HttpSource source;
    int file;
    uint64_t offset, left;
    char piece[64 * KIB];
} FileSource;

/* Borrows `file`. */
void file_source_start(FileSource *source, int file, uint64_t offset, uint64_t length);
