/* A container's config.json, as the OCI Runtime Specification defines it, and the `process` in it. No I/O. */
#pragma once

#include "base/json.h"

/* Integers that are too large for Jansson, such as an unlimited rlimit, pass through these two unchanged. */
int oci_parse(Str text, json_t **ret, Error *err);
void oci_write(Buf *out, const json_t *document);

/* The value of one of the variables of a `process`, or NULL. It lasts until that variable is set. */
const char *oci_variable(const json_t *process, const char *name);
void oci_set_variable(json_t *process, const char *name, const char *value);

/* Whether `path` is at or below the destination of one of its mounts. */
bool oci_is_mounted(const json_t *config, const char *path);

/* Appends to the list under `key`, which is made if need be. Consumes `item`. */
void oci_append(json_t *object, const char *key, json_t *item);
