/* The part of a sandbox's spec that says which volumes it has, and where. Nothing here yields. */
#pragma once

#include "store/volumes.h"

enum {
    /* A guest has more drives than this, since files that stay open across a rollback hold on to theirs. */
    MAX_MOUNTS = 4,
    MAX_MOUNT_PATH = 255,
};

typedef struct {
    char name[VOLUME_MAX_NAME + 1], path[MAX_MOUNT_PATH + 1];
    bool read_only;

    /* The node fills these in, when it admits the sandbox. */
    char id[VOLUME_ID_SIZE];
    uint64_t size;
} VolumeMount;

/* Zero is the empty list. */
typedef struct {
    VolumeMount *items;
    size_t count;
} VolumeMounts;

/* From [{"name", "path", "read_only"}], which may be NULL. The stored form also has "id" and "size". The
 * caller frees the items, even after a failure. */
int volume_mounts_parse(json_t *list, bool is_stored, VolumeMounts *ret, Error *err);
json_t *volume_mounts_to_json(const VolumeMounts *mounts, bool is_stored);

/* A copy in which all are read-only. */
VolumeMounts volume_mounts_for_fork(const VolumeMounts *mounts);

/* NULL if there is none. */
const VolumeMount *volume_mounts_find(const VolumeMounts *mounts, const char *name);

/* 0 if there are none. */
uint64_t volume_mounts_largest(const VolumeMounts *mounts);
