/* The names of volumes, and the list under "volumes" in a key's policy. An entry there is NAME, or NAME:ro
 * for a volume that the key may only read. */
#pragma once

#include "base/json.h"

enum {
    VOLUME_MAX_NAME = 63,
    MAX_VOLUMES = 1000, /* of a tenant, and in a policy */
};

typedef enum {
    VOLUME_HIDDEN,
    VOLUME_READABLE,
    VOLUME_WRITABLE,
} VolumeRights;

int volume_name_check(Str name, Error *err);
int volume_entry_check(Str entry, Error *err);

/* `list` may be NULL. */
int volume_list_check(const json_t *list, Error *err);

VolumeRights volume_rights(const json_t *key_policy, const char *name);
