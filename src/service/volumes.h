/* A tenant's volumes, and the files in them. See service.h for the rules that all calls follow.
 *
 * An agent sees only the volumes that its key's policy names. A "description" is the JSON that
 * docs/openapi.yaml calls a Volume. */
#pragma once

#include "guest_client/volumes.h"
#include "service/caller.h"

/* `settings` is as the body of POST /v1/volumes. */
int service_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err);
int service_get_volume(const Caller *caller, const char *name, json_t **description, Error *err);
int service_list_volumes(const Caller *caller, json_t **descriptions, Error *err);
int service_remove_volume(const Caller *caller, const char *name, Error *err);

/* A token stands in for the caller's key in requests about the files of that one volume. It ends with the
 * key, and with the volume. */
int service_issue_volume_token(const Caller *caller, const char *name, Buf *token, Error *err);

/* Makes `*ret` the caller that the token was issued to. Use it only for service_open_volume() on `name`. */
int service_authenticate_volume_token(Service *service, const char *name, Str token, Caller *ret, Error *err);

/* The host never reads a volume's filesystem, so its files are reached through a guest. That is the volume's
 * writer, if it has one that the caller sees. Otherwise it is a helper: a sandbox that lasts for this access.
 */
typedef struct VolumeAccess VolumeAccess;

int service_open_volume(const Caller *caller, const char *name, bool writes, VolumeAccess **ret, Error *err);

/* For the calls of guest_client/volumes.h. Both are valid as long as the handle. */
Channel *volume_access_channel(const VolumeAccess *access);
const char *volume_access_root(const VolumeAccess *access);

/* Returns once a helper's changes are committed. A writer commits them later, together with its own. */
int volume_access_finish(VolumeAccess *access, Error *err);

/* Every call that was made on it must have been closed. */
void volume_access_close(VolumeAccess *access);
