/* Reads what `git diff-tree -z --raw` prints, with or without --numstat and --patch, and makes it safe to
 * show. The text may come from a guest. Nothing here yields. */
#pragma once

#include "base/alloc.h"
#include "base/json.h"

#define DIFF_MAX_SHOWN (8 * MIB) /* of a patch in JSON */

enum {
    MODE_FILE = 0100644,
    MODE_EXECUTABLE = 0100755,
    MODE_LINK = 0120000,
    MODE_SUBMODULE = 0160000,
};

typedef struct {
    char hex[65];
} GitId;

/* False unless `text` is a whole SHA-1 or SHA-256 in lower case. `ret` may be NULL. */
bool git_id_parse(Str text, GitId *ret);

typedef struct {
    unsigned mode; /* as git has it, and 0 if there is no such file */
    GitId id;
    Str content; /* for the caller to fill in */
} FileVersion;

typedef struct {
    const char *path;
    const char *old_path; /* NULL unless it was renamed */
    FileVersion before, after;
    bool is_binary;
    uint64_t additions, deletions;
} FileDiff;

/* Zero is a valid initial state. Its strings point into `text`. */
typedef struct {
    Buf text;
    bool is_truncated; /* `text` is only the start of git's output */
    ARRAY_OF(FileDiff) files;
    Str patch;
} Diff;

/* Fills in `files` and `patch`. */
int diff_parse(Diff *diff, Error *err);
void diff_free(Diff *diff);
#define _diff_ _cleanup_(diff_free)

/* As the API describes it, with up to `max_files` files. */
json_t *diff_to_json(const Diff *diff, const char *base, const char *result, size_t max_files);

/* Whether `text` is UTF-8 with nothing that would drive a terminal, or reorder or hide what it shows. Tabs,
 * LF and CRLF are allowed. */
bool text_is_printable(Str text);

/* Appends `text`, with each byte of any other character written as \xNN. */
void text_append_printable(Buf *out, Str text);

/* The same, as a new string. */
json_t *json_printable(Str text);
