/* What a tenant's builds can use again. Each entry is a folder, named by a key that covers all it depends on:
 *
 *     PART_CONTENT alone            a tar stream: a layer, or the files of a COPY
 *     PART_IMAGE alone              an image as it was after some step
 *     PART_IMAGE and PART_CONTENT   the same, as a pack against an earlier image
 *
 * Any of them may be dropped when no build is under way. */
#pragma once

#include "crypto/primitives.h"
#include "store/folder.h"

int cache_key_check(const char *key, Error *err);
Folder cache_entry(const char *tenant, const char *key);

/* Counts as a use. */
bool cache_has(const Folder *entry);

/* Drops the entries that were used longest ago, until the rest take no more than `limit`. Yields, and
 * gives up with -EAGAIN as soon as the tenant is building. */
int cache_trim(const char *tenant, uint64_t limit, bool (*is_building)(const char *tenant));

/* Takes in a stream, a window at a time. */
typedef struct {
    Folder draft;
    int file;
    Buf pending;
    uint64_t size;
    uint64_t room; /* in the tenant's quota */
} Upload;

#define UPLOAD_CLOSED ((Upload){.file = -1, .room = UINT64_MAX})

int upload_begin(Upload *upload, Error *err);
int upload_add(Upload *upload, Str bytes, Error *err);
int upload_commit(Upload *upload, const Folder *entry, Error *err);
void upload_close(Upload *upload);
#define _upload_ _cleanup_(upload_close)

/* Adds to a draft that has its PART_IMAGE what `disk` has changed. */
int cache_pack(const Folder *draft, const char *key, int disk, Error *err);

/* Makes the draft's `part`: an image of `size`, from the files of an entry or of a template. */
int cache_unpack(const Files *entry, const char *key, uint64_t size, const Folder *draft, Part part,
                 Error *err);

/* Of `image`, which is the entry's and whole. It is worked out once. */
int cache_digest(const Folder *entry, int image, Sha256 *ret, Error *err);
