/* Where an image's manifests and blobs come from. This file has the store on disk, and registry.h has the
 * other. The caller frees a store with its `free`. */
#pragma once

#include "http/stream.h"

typedef struct ImageStore {
    /* `name` is a digest; in a registry a manifest's may be a tag, and on disk it may be a path. The source
     * is valid until the next call. May yield. */
    int (*open)(struct ImageStore *store, bool is_manifest, const char *name, HttpSource **ret, Error *err);
    void (*free)(struct ImageStore *store);
} ImageStore;

/* An OCI layout or a `docker save` archive, as a folder or an uncompressed tar file. */
int image_store_on_disk(const char *path, ImageStore **ret, Error *err);

/* Reads a range of a file as an HttpSource. */
typedef struct {
    HttpSource source;
    int file;
    uint64_t offset, left;
    char piece[64 * KIB];
} FileSource;

/* Borrows `file`. */
void file_source_start(FileSource *source, int file, uint64_t offset, uint64_t length);
