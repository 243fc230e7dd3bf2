/* The server's calls to the mover; see protocol/mover.h for what they mean and how they fail. Calls take
 * turns, so that the transfers under way and the memory that they hold stay bounded. All of them yield, and
 * can be cancelled. */
#pragma once

#include "base/json.h"
#include "config/config.h"

/* For a few bytes. */
int mover_put(const StoreConfig *store, const char *name, Str bytes, bool may_create, Error *err);

/* Borrows `file`. */
int mover_put_file(const StoreConfig *store, const char *name, int file, Error *err);

/* Returns the descriptor of a file with just those bytes. */
int mover_fetch(const StoreConfig *store, const char *name, uint64_t offset, size_t length, Error *err);

/* Fails with -ENODATA if there is no such object. */
int mover_find(const StoreConfig *store, const char *name, Error *err);
int mover_remove(const StoreConfig *store, const char *name, Error *err);

/* Adds the names on a page, and replaces `page` with the next. It is empty at the start and at the end. */
int mover_list(const StoreConfig *store, Buf *page, Strv *names, Error *err);

/* It does not take turns, as it moves nothing. */
int mover_sign(const StoreConfig *store, json_t *request, json_t **ret, Error *err);
