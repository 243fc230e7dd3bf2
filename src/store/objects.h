/* Objects: the immutable files that hold the pieces of saves. An object's name is random and its content is
 * already encrypted, so this module handles nothing that needs protecting.
 *
 * Objects are in the home, unless config.yaml names a `store`. Either way state/objects/ has one file for
 * each object that this home wrote: the object itself, or an empty file if it is in the store. Only those
 * objects are ever deleted, so homes can share a store. A copy of a home owns none of the objects that the
 * original had put in the store.
 *
 * On a node of a fleet, such a file is a claim instead. The control servers keep an object in the store while
 * any node claims it, or any save in their database lists it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "config/config.h"

enum {
    OBJECT_ID_SIZE = 16,
    MAX_OBJECT_SIZE = 1 * GIB,
};

typedef struct {
    uint8_t bytes[OBJECT_ID_SIZE];
} ObjectId;

/* From its name, which is its id in hex. */
bool object_id_parse(const char *name, ObjectId *ret);

/* Call once, before anything else here. */
int objects_open(const Config *config, Error *err);
void objects_close(void);

/* Whether config.yaml names a store. */
bool objects_are_remote(void);

/* Whether saves and images must be fit for a store: there is one, or objects_begin_export() has been called.
 */
bool objects_are_for_store(void);
void objects_begin_export(void);

/* Whether objects that were written before there was a store are being moved to it, in the background. */
bool objects_are_moving(void);

/* Whether a new save may depend on the object: this home wrote it, has not deleted it, and still has the
 * setting for its store. Any thread may call. */
bool object_is_owned(const ObjectId *id);

/* Lists the objects that this home may delete. The caller frees the list. It blocks. */
int objects_list_owned(ObjectId **ret, size_t *count);

/* The calls below yield. With a store, they retry for a while before they fail with ERR_UNAVAILABLE. */

/* When this returns, the object survives a power cut. After a failure it is not owned. */
int object_put(const ObjectId *id, Str bytes, Error *err);

/* The same for all of `file`, which it closes. */
int object_put_file(const ObjectId *id, int file, Error *err);

/* Part of an object. The object's byte N is at N - `origin` in `file`, which the caller closes. */
typedef struct {
    int file;
    uint64_t origin;
} ObjectRange;

/* Both read from the home if the object is there, and otherwise from the store. They fail with ERR_DAMAGED if
 * the object is missing or too short. */
int object_open(const ObjectId *id, uint64_t offset, size_t length, ObjectRange *ret, Error *err);
int object_get(const ObjectId *id, uint64_t offset, size_t length, void *out, Error *err);

/* Moves an object that was written before there was a store into the store. Does nothing otherwise. */
int object_publish(const ObjectId *id, Error *err);

/* The object is no longer owned even if the store fails. Its deletion is then tried again later. */
int object_remove(const ObjectId *id, Error *err);

/* For a node: makes them its own. The caller must hold them (holds.h). */
int objects_claim(const ObjectId *ids, size_t count, Error *err);

/* Makes this home the owner of every object in the store. It is for a restored home whose original is gone.
 * The saves of any other home that uses the same store would be collected. */
int objects_take_over(Error *err);

/* Puts, gets and deletes an object. Fails with -ENOENT if there is no store. */
int objects_check(Error *err);
