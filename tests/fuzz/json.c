/* The pass that measures JSON's depth must agree with Jansson, which then recurses. */
#include "fuzz.h"

#include "base/json.h"

static unsigned depth_of(json_t *value) {
    unsigned deepest = 0;
    const char *key;
    json_t *inner;
    size_t i;
    json_array_foreach(value, i, inner) {
        unsigned depth = depth_of(inner);
        deepest = MAX(deepest, depth);
    }
    json_object_foreach(value, key, inner) {
        unsigned depth = depth_of(inner);
        deepest = MAX(deepest, depth);
    }
    return deepest + (json_is_array(value) || json_is_object(value));
}

static void fuzz(Str input) {
    json_auto_t *value = json_loadb(input.ptr, input.len, JSON_REJECT_DUPLICATES, NULL), *stored = NULL;
    json_parse_stored(input, &stored, NULL);
    assert(depth_of(stored) <= JSON_MAX_DEPTH);
    if (!value)
        return;
    unsigned depth = depth_of(value);
    assert(json_check_depth(input, depth, NULL) == 0 && json_check_depth(input, depth - 1, NULL) < 0);
    assert(!json_is_object(value) || (depth <= JSON_MAX_DEPTH ? json_equal(value, stored) : stored != NULL));
}
