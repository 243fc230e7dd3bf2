/* The objects that are in the store. Each change there is noted in state/objects/ first (see object_files.h),
 * so that a crash leaves nothing that cannot be cleaned up.
 *
 * A home puts a label in its store. While the label is missing, the store is taken to be the wrong one, and
 * nothing is written to it or deleted from it. objects.h has the contracts. Everything here yields. */
#pragma once

#include "config/config.h"
#include "store/object_files.h"

/* Borrows `store`, and starts the work in the background. */
void remote_open(const StoreConfig *store, const OwnerRecord *record);
void remote_close(void);
bool remote_is_moving(void);

/* The first borrows `file`. The second returns a descriptor of a file with just those bytes. */
int remote_put(const char *name, int file, Error *err);
int remote_fetch(const char *name, uint64_t offset, size_t length, Error *err);

int remote_publish(const char *name, Error *err);
int remote_remove(const char *name, Error *err);
int remote_claim(const Strv *names, Error *err);
int remote_take_over(Error *err);
int remote_check(Error *err);
