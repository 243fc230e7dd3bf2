/* The cache of a tenant's template builds. Each entry is a folder, named by a key that covers everything
 * it depends on. It holds one of these:
 *
 *     PART_CONTENT alone            a tar stream: an image layer, the files of a COPY, or those of a
 *                                   cache mount, whose entry each build that uses it replaces
 *     PART_IMAGE alone              the image after some build step
 *     PART_IMAGE and PART_CONTENT   the same, as an earlier image and a pack of the changes to it
 *
 * Any entry may be deleted while the tenant has no build running. The upload_ calls, and those below them,
 * yield. */
#pragma once

#include "crypto/primitives.h"
#include "store/folder.h"

#define CACHE_MOUNT_PREFIX "mount-"

int cache_key_check(const char *key, Error *err);

/* Whether it could be a step's or a cache mount's. Those are trusted to be well formed, so no upload may take
 * their place. */
bool cache_key_is_reserved(const char *key);
Folder cache_entry(const char *tenant, const char *key);

/* Also marks the entry as recently used. */
bool cache_has(const Folder *entry);

/* Opens the entry's tar stream, and marks it as used. */
int cache_open_content(const Folder *entry, Error *err);

/* Deletes the entry, if there is one. Yields. */
void cache_drop(const Folder *entry);

/* Deletes the least recently used entries until the rest take no more than `limit`. Stops with -EAGAIN as
 * soon as the tenant starts a build. Yields. */
int cache_trim(const char *tenant, uint64_t limit, bool (*is_building)(const char *tenant));

/* Writes a stream into a new entry. */
typedef struct {
    Folder draft;
    int file;
    Buf pending;
    uint64_t size;
    uint64_t room; /* what is left of the tenant's disk quota */
} Upload;

#define UPLOAD_CLOSED ((Upload){.file = -1, .room = UINT64_MAX})

int upload_begin(Upload *upload, Error *err);
int upload_add(Upload *upload, Str bytes, Error *err);
int upload_commit(Upload *upload, const Folder *entry, Error *err);
void upload_close(Upload *upload);
#define _upload_ _cleanup_(upload_close)

/* Packs the differences between `disk` and the draft's PART_IMAGE into its PART_CONTENT. */
int cache_pack(const Folder *draft, const char *key, int disk, Error *err);

/* Creates the draft's `part`, an image of `size` bytes, from the files of an entry or of a template. */
int cache_unpack(const Files *entry, const char *key, uint64_t size, const Folder *draft, Part part,
                 Error *err);

/* The digest of `image`, which is the entry's complete image. It is computed once, and stored in the
 * entry. */
int cache_digest(const Folder *entry, int image, Sha256 *ret, Error *err);
