/* Encryption at rest: AES-256-GCM under the home's master key. */
#pragma once

#include "base/json.h"

enum {
    MASTER_KEY_SIZE = 32,
    MAX_MASTER_KEYS = 8,
};

/* The first seals. The others are those that it replaces, and only open. */
typedef struct {
    uint8_t bytes[MAX_MASTER_KEYS][MASTER_KEY_SIZE];
    size_t count;
} MasterKey;

/* A JSON file with a version. Writing consumes `document`. */
int document_write(const char *path, json_t *document, Error *err);
int document_read(const char *path, json_t **ret, Error *err);
int document_damaged(const char *path, Error *err);

/* Writes {"version": 1, "public": ..., "sealed": ...}. The seal covers `path` and `public` too, so a
 * file cannot be renamed, nor its destinations edited. */
int sealed_write(const MasterKey *key, const char *path, const json_t *public, Str plain, Error *err);

/* Returns which of the keys opened it, or -ENOENT if there is no such file. */
int sealed_read(const MasterKey *key, const char *path, json_t **public, Buf *plain, Error *err);
