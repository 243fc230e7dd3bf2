#include "store/holds.h"

#include "base/alloc.h"

struct Hold {
    ARRAY_OF(ObjectId) ids;
    LIST_ENTRY(Hold) link;
};

static LIST_HEAD(, Hold) holds;

/* These two are set only during a collection. */
static json_t *spared;
static ObjectId being_deleted;

bool id_set_has(const json_t *set, const ObjectId *id) {
    return json_object_getn(set, (const char *)id, sizeof(*id));
}

void id_set_add(json_t *set, const ObjectId *id) {
    json_object_setn_new_nocheck(set, (const char *)id, sizeof(*id), json_null());
}

Hold *hold_new(void) {
    Hold *hold = NEW(Hold);
    LIST_INSERT_HEAD(&holds, hold, link);
    return hold;
}

bool hold_add(Hold *hold, const ObjectId *id) {
    ARRAY_PUSH(&hold->ids, *id);
    if (!spared)
        return true;
    id_set_add(spared, id);
    return memcmp(id, &being_deleted, sizeof(*id)) != 0;
}

void hold_free(Hold *hold) {
    if (!hold)
        return;
    LIST_REMOVE(hold, link);
    free(hold->ids.items);
    free(hold);
}

void holds_begin_collection(void) {
    const Hold *hold;
    spared = json_object();
    LIST_FOREACH(hold, &holds, link)
        ARRAY_FOR_EACH(id, &hold->ids)
            id_set_add(spared, id);
}

bool holds_allow_deletion(const ObjectId *id) {
    bool is_allowed = !id_set_has(spared, id);
    being_deleted = is_allowed ? *id : (ObjectId){};
    return is_allowed;
}

void holds_end_collection(void) {
    json_decref(TAKE(spared));
    being_deleted = (ObjectId){};
}
