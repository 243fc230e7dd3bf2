/* Conveniences around Jansson. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* Makes Jansson wipe what it frees. Call once, first. */
void json_setup(void);

/* Accepts an object alone, and no duplicate keys. The error never quotes the text. */
int json_parse_object(Str text, json_t **ret, Error *err);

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
