/* JSON, on Jansson. Jansson recurses to parse, write, copy and free a value, and its own depth limit would
 * overflow a fiber's stack. So all JSON must be parsed here, where the depth is checked first.
 *
 * The caller owns every json_t that these functions return. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

enum {
    JSON_MAX_DEPTH = 128,
    JSON_MAX_INPUT_DEPTH = 64, /* of a document that may be stored or sent on inside another */
};

/* Makes Jansson wipe what it frees. Call once, first. */
void json_setup(void);

/* Fails with -EINVAL if arrays and objects nest more than `limit` deep. It does not parse `text`. */
int json_check_depth(Str text, unsigned limit, Error *err);

/* `flags` are Jansson's. The depth is limited to JSON_MAX_DEPTH. The error never quotes the text. */
int json_parse(Str text, size_t flags, json_t **ret, Error *err);

/* Accepts only an object, and no duplicate keys. */
int json_parse_object(Str text, json_t **ret, Error *err);

/* The same, for a stored record that must stay readable: values nested too deep become null. */
int json_parse_stored(Str text, json_t **ret, Error *err);

/* An upper bound on the number of values in `text`, found without parsing it. */
size_t json_count_values(Str text);

/* Compact, on one line. */
void json_append(Buf *out, const json_t *value);

/* json_unpack(), with Jansson's message as the error. */
int json_extract(json_t *value, Error *err, const char *format, ...);

/* The string under `key`, or "". */
const char *json_text(const json_t *object, const char *key);

/* The integer under `key`, or 0 if there is none or it is negative. */
uint64_t json_u64(const json_t *object, const char *key);

/* Whether the value under `key` is true. */
bool json_flag(const json_t *object, const char *key);

/* The bytes of a string, NULs included, or an empty Str for any other value. */
Str json_str(const json_t *value);

/* A string from bytes that may not be text; see text_sanitize(). */
json_t *json_sanitized(Str bytes);

/* The same, but control characters are kept: for file names and arguments. */
json_t *json_lossy(Str bytes);

json_t *json_from_strv(const Strv *list);

/* NULL counts as an empty list. `name` is for the error. */
int json_to_strv(const json_t *array, const char *name, size_t limit, Strv *out, Error *err);
