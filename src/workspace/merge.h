/* A three-way merge of one file's text, by git's own algorithm and no merge driver. */
#pragma once

#include "workspace/scratch.h"

#define MERGE_MAX_SIZE (64 * MIB)

typedef enum {
    MERGE_CLEAN,
    MERGE_MARKED,     /* the output has both sides of each conflict, between markers */
    MERGE_IMPOSSIBLE, /* a version is binary or too large, and there is no output */
} MergeKind;

/* Returns a MergeKind. Yields. */
int merge_contents(const Scratch *scratch, Str ancestor, Str ours, Str theirs, Buf *out, Error *err);

static inline bool version_is_file(const FileVersion *version) {
    return version->mode == MODE_FILE || version->mode == MODE_EXECUTABLE;
}
