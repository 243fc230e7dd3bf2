/* Keeps the images of templates and sandboxes in the store, if there is one.
 *
 * A folder has its image as PART_IMAGE, as PART_IMAGE_SAVE (a save of a disk alone), or as both. Without a
 * store it only ever has the first. With one, it keeps PART_IMAGE only while a VMM runs on that. The file
 * then stays in a cache (store/images.h) until it is evicted, and is fetched again when it is next needed.
 *
 * A stock image is stored under the installation's key, and any other under its tenant's. Each is stored and
 * fetched by one fiber at a time, which the others wait for.
 *
 * Nothing else may change a folder during a call on it. `transfer` may be NULL. Every call yields. */
#pragma once

#include "image/template.h"
#include "store/images.h"

/* Makes sure that the store has the folder's image, and that the folder has PART_IMAGE_SAVE. */
int image_store(const Config *config, const Folder *folder, const char *tenant, Transfer *transfer,
                Error *err);

/* The same, for a stock template. Its save is in stock_image_folder(). */
int image_store_stock(const Config *config, const StockImage *stock, Transfer *transfer, Error *err);

/* Leaves the folder's PART_IMAGE to the cache, if the store has it. */
void image_release(const Folder *folder);

/* Returns a pinned descriptor of the folder's image, after fetching it if need be. */
int image_get(const Folder *folder, Transfer *transfer, Error *err);

/* Gives the folder its PART_IMAGE back, for a VMM. */
int image_restore(const Folder *folder, Transfer *transfer, Error *err);

/* Sets the template's `image`, if it has none. */
int image_fetch_for(Template *template, Transfer *transfer, Error *err);

/* Links an image and its save into a folder. Either may be -1. */
int image_share(const Folder *folder, int image, int save, Error *err);
