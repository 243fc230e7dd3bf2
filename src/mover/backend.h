/* What the mover needs from each kind of store. protocol/mover.h describes the calls. All of them yield. An
 * error's line does not name the store. */
#pragma once

#include "base/json.h"
#include "config/config.h"

/* Bytes `offset` to `offset + length` of an object go to the start of `file`. */
typedef struct {
    uint64_t offset, length;
    int file;
} Download;

typedef struct {
    int (*put)(const Config *config, const char *name, Str bytes, bool may_create, Error *err);
    int (*get)(const Config *config, const char *name, const Download *download, Error *err);
    int (*remove)(const Config *config, const char *name, Error *err);
    int (*list)(const Config *config, const char *page, Strv *names, Buf *next, Error *err);
} Backend;

extern const Backend folder_backend, bucket_backend;

/* `download` is NULL for a put, and `checksum` is empty for a get. */
int bucket_sign(const Config *config, const char *method, const char *name, const Download *download,
                Str checksum, json_t **ret, Error *err);
