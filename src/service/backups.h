/* The server's part in `airlock backup`, and the backups whose objects it keeps in the store. All of it is
 * for the operator, and yields. */
#pragma once

#include "base/clock.h"
#include "service/caller.h"

/* Stages a backup, and reports the event "staged". The folder then stays until service_finish_backup() has
 * been called, or this call is cancelled. A `ttl` of 0 means that it never expires. `report` consumes each
 * event. */
int service_stage_backup(const Caller *caller, usec_t ttl, int (*report)(void *context, json_t *event),
                         void *context, Error *err);

/* Says that the folder has been archived. Fails if it has not been there all along. */
int service_finish_backup(const Caller *caller, const char *id, Error *err);

int service_list_backups(const Caller *caller, json_t **ret, Error *err);
int service_forget_backup(const Caller *caller, const char *id, Error *err);
