/* A set of byte ranges in a file, kept sorted and merged. Zero is the empty set. */
#pragma once

#include "base/alloc.h"

typedef struct {
    uint64_t start, end;
} Range;

typedef ARRAY_OF(Range) Ranges;

/* `start` must not be less than that of any range that was added before. An empty range is ignored. */
void ranges_add(Ranges *ranges, uint64_t start, uint64_t end);

/* Each of these replaces `ranges` with the result. */
void ranges_unite(Ranges *ranges, const Ranges *other);
void ranges_intersect(Ranges *ranges, const Ranges *other);
void ranges_subtract(Ranges *ranges, const Ranges *other);

uint64_t ranges_size(const Ranges *ranges);

void ranges_free(Ranges *ranges);
#define _ranges_ _cleanup_(ranges_free)
