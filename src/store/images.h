/* Where images are kept when there is a store. sandbox/images.h says how they get there and back.
 *
 *     images/cache/OWNER.ID/    PART_IMAGE, and the PART_IMAGE_SAVE with that id
 *     images/uploads/NAME/      a snapshot (snapshot.h) of an image that is being stored
 *     images/stock/DIGEST/      the PART_IMAGE_SAVE of the stock template with that digest
 *
 * OWNER names the key that the save is under: a tenant's, or INSTALLATION_KEY. An image is in use while it
 * has a link outside the cache, or a descriptor that image_pin() has been called on. */
#pragma once

#include "store/save.h"

/* These read small files, and do not yield. */

/* Takes and returns a descriptor, or an error. The image is not evicted until that is closed. */
int image_pin(int image);

/* The entry for the save with that manifest. */
Folder image_cache_entry(const json_t *manifest);

/* Returns a pinned descriptor, or -ENOENT. */
int image_cache_open(const Folder *entry);

/* Its name depends on the inode, so the same image gets the same folder again. */
Folder image_upload_folder(const char *owner, int image);

Folder stock_image_folder(const char *digest);

/* Of a stock template, whose image may be missing. */
typedef struct {
    char name[64], digest[80];
    struct stat image;
} StockImage;

typedef ARRAY_OF(StockImage) StockImages;

StockImages stock_images_list(void);
void stock_images_free(StockImages *list);
#define _stock_images_ _cleanup_(stock_images_free)

/* Finds the owner's entry that has this very file. Returns whether there is one. Yields. */
bool image_cache_find(const char *owner, int image, Folder *ret);

/* Deletes the entries that no folder needs. Then evicts from this cache and the snapshot cache, least
 * recently used first, until what is not in use takes no more than `limit` bytes in both together. Yields. */
void image_cache_trim(uint64_t limit);
