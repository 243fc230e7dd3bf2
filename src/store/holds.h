/* A hold keeps the collector (collector.h) from deleting objects that are in use but that its scan of the
 * home could miss: those of a save that is still being written, or that is moving between folders.
 *
 * An object that is held at any moment of a collection survives all of that collection. These calls are for
 * the event loop, and never yield. */
#pragma once

#include "store/objects.h"

typedef struct Hold Hold;

Hold *hold_new(void);

/* Returns false if it is too late, because the object is being deleted. */
bool hold_add(Hold *hold, const ObjectId *id);

void hold_free(Hold *hold);
DEFINE_CLEANUP(Hold *, hold_free)
#define _hold_ _cleanup_(hold_freep)

/* The rest is for the collector. */

void holds_begin_collection(void);

/* Returns true if the object has not been held since the collection began. It then counts as being deleted,
 * until the next of these calls. */
bool holds_allow_deletion(const ObjectId *id);

void holds_end_collection(void);

/* Any thread may use these on a set that is its own. A set is a JSON object with ids as its keys. */
bool id_set_has(const json_t *set, const ObjectId *id);
void id_set_add(json_t *set, const ObjectId *id);
