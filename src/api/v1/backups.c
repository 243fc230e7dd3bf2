/* The routes for backups. */
#include "service/backups.h"

#include "api/v1/v1.h"
#include "base/units.h"

#define MAX_BACKUP_TTL (36500 * DAY)

static int send_event(void *request, json_t *event) {
    return respond_line(request, event);
}

int v1_stage_backup(Request *request, Error *err) {
    const char *text = NULL;
    usec_t ttl = 0;
    TRY(json_extract(request->json, err, "{s?s !}", "ttl", &text));
    TRY(text ? parse_retention(str_from(text), &ttl, err) : 0);
    if (text && (ttl == 0 || ttl > MAX_BACKUP_TTL))
        return fail(err, -EINVAL, "the backup's time to live is out of range; give 1s to 36500d");
    return service_stage_backup(&request->caller, ttl, send_event, request, err);
}

int v1_finish_backup(Request *request, Error *err) {
    TRY(json_extract(request->json, err, "{!}"));
    return service_finish_backup(&request->caller, request_id(request), err);
}

int v1_list_backups(Request *request, Error *err) {
    json_t *backups;
    TRY(service_list_backups(&request->caller, &backups, err));
    return respond(request, 200, json_pack("{so}", "backups", backups));
}

int v1_forget_backup(Request *request, Error *err) {
    return service_forget_backup(&request->caller, request_id(request), err);
}
