#include "store/ranges.h"

void ranges_add(Ranges *ranges, uint64_t start, uint64_t end) {
    Range *last = ranges->count > 0 ? &ranges->items[ranges->count - 1] : NULL;
    if (start >= end)
        return;
    if (last && start <= last->end)
        last->end = MAX(last->end, end);
    else
        ARRAY_PUSH(ranges, (Range){start, end});
}

/* Returns whether `at` is in the set, and lowers `*until` to where that answer changes. `*index` is a cursor
 * for calls with increasing `at`. */
static bool covers(const Ranges *ranges, size_t *index, uint64_t at, uint64_t *until) {
    while (*index < ranges->count && ranges->items[*index].end <= at)
        ++*index;
    if (*index == ranges->count)
        return false;
    Range range = ranges->items[*index];
    *until = MIN(*until, range.start <= at ? range.end : range.start);
    return range.start <= at;
}

typedef enum {
    IN_FIRST_ONLY = 1 << 1,
    IN_SECOND_ONLY = 1 << 2,
    IN_BOTH = 1 << 3,
} Membership;

static void combine(Ranges *first, const Ranges *second, Membership kept) {
    Ranges result = {};
    size_t i = 0, j = 0;
    for (uint64_t at = 0, until; at < UINT64_MAX; at = until) {
        until = UINT64_MAX;
        unsigned in_first = covers(first, &i, at, &until), in_second = covers(second, &j, at, &until);
        if (kept & 1U << (in_first + 2 * in_second))
            ranges_add(&result, at, until);
    }
    ranges_free(first);
    *first = result;
}

void ranges_unite(Ranges *ranges, const Ranges *other) {
    combine(ranges, other, IN_FIRST_ONLY | IN_SECOND_ONLY | IN_BOTH);
}

void ranges_intersect(Ranges *ranges, const Ranges *other) {
    combine(ranges, other, IN_BOTH);
}

void ranges_subtract(Ranges *ranges, const Ranges *other) {
    combine(ranges, other, IN_FIRST_ONLY);
}

uint64_t ranges_size(const Ranges *ranges) {
    uint64_t size = 0;
    ARRAY_FOR_EACH(range, ranges)
        size += range->end - range->start;
    return size;
}

void ranges_free(Ranges *ranges) {
    free(ranges->items);
    *ranges = (Ranges){};
}
