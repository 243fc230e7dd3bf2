/* The files in state/objects/, which say what this home may delete from the store.
 *
 *     NAME           an object, or an empty file for one that is in the store
 *     NAME.pending   empty; the store may hold this object, and nothing needs it there
 *     NAME.shared    empty; the home that this one was copied from has the object too, and may delete it from
 *                    the store, so it stays in the home
 *     owner.json     which folder these files were made in, and for which store
 *
 * Everything here blocks, and any thread may call. */
#pragma once

#include "base/strv.h"
#include "protocol/mover.h"
#include "store/folder.h"

#define OBJECT_PENDING ".pending"
#define OBJECT_SHARED ".shared"
#define OWNER_RECORD "owner.json"

typedef struct {
    char folder[64];                /* its inode and its time of birth */
    char store[1024];               /* the last one that was used, or empty */
    char label[MOVER_MAX_NAME + 1]; /* an object by which to know that store, or empty */
} OwnerRecord;

/* If the record was made in another folder, this home is a copy. It then gives up the objects in the store.
 */
int owner_record_load(OwnerRecord *ret, Error *err);
int owner_record_write(const OwnerRecord *record);

bool is_object_name(Str name);
Folder object_path(const char *name, const char *suffix);

typedef enum {
    OBJECT_NOT_OWNED,
    OBJECT_IN_HOME,
    OBJECT_IN_STORE,
} ObjectPlace;

ObjectPlace object_place(const char *name);

/* Creates an empty file, or else renews the time of the one that is there. It flushes nothing. */
int object_file_touch(const char *name, const char *suffix);

/* Succeeds if there is no such file. */
int object_file_remove(const char *name, const char *suffix);

bool object_is_shared(const char *name);

/* Removes an object from the home alone. It suits fiber_offload(). */
int object_forget(void *name);

/* The names of the objects of each kind. */
typedef struct {
    Strv in_home, in_store, pending, shared;
} ObjectFiles;

int object_files_list(ObjectFiles *ret);
void object_files_free(ObjectFiles *files);
#define _object_files_ _cleanup_(object_files_free)
