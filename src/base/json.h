/* Conveniences around Jansson. It recurses to parse, write, copy and free a value, and its own limit on depth
 * is more than a fiber's stack bears. So all JSON is parsed here, where the depth is checked first. */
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

/* Accepts an object alone, and no duplicate keys. */
int json_parse_object(Str text, json_t **ret, Error *err);

/* As that, for a record that must stay readable: whatever lies too deep in it becomes null. */
int json_parse_stored(Str text, json_t **ret, Error *err);

/* At least as many as `text` holds, without parsing it. */
size_t json_count_values(Str text);

/* Compact, on one line. */
void json_append(Buf *out, const json_t *value);

/* json_unpack(), with Jansson's complaint as the error. */
int json_extract(json_t *value, Error *err, const char *format, ...);

/* The string under `key`, or "". */
const char *json_text(const json_t *object, const char *key);

/* The bytes of a string, NULs included, and none for any other value. */
Str json_str(const json_t *value);

/* A string from bytes that may not be text; see text_sanitize(). */
json_t *json_sanitized(Str bytes);

/* As that, but control characters stay: for names and arguments. */
json_t *json_lossy(Str bytes);

json_t *json_from_strv(const Strv *list);

/* NULL counts as an empty list. `name` is for the error. */
int json_to_strv(const json_t *array, const char *name, size_t limit, Strv *out, Error *err);
