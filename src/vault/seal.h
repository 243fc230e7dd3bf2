/* Encryption at rest: AES-256-GCM under the home's master key. */
#pragma once

#include "base/json.h"

typedef struct {
    uint8_t bytes[32];
} MasterKey;

/* Makes one if there is none and `may_create` is set. */
int master_key_load(bool may_create, MasterKey *ret, Error *err);

/* Writes {"version": 1, "public": ..., "sealed": ...}. The seal covers `path` and `public` too, so a
 * file cannot be renamed, nor its destinations edited. */
int sealed_write(const MasterKey *key, const char *path, const json_t *public, Str plain, Error *err);

/* -ENOENT if there is no such file. */
int sealed_read(const MasterKey *key, const char *path, json_t **public, Buf *plain, Error *err);
