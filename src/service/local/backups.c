#include "service/backups.h"

#include "node/backup.h"
#include "service/local/lookup.h"
#include "service/local/store_tasks.h"

enum {
    MAX_BACKUPS = 10000
};

/* The one that is being made. It lives on the stack of the request that stages it. */
struct StagedBackup {
    Service *service;
    Staging staging;
    BackupPlan plan;
    bool is_ready, is_asked_to_finish, is_finished;
    Cond changed;
};

static void staged_free(StagedBackup *backup) {
    while (backup->is_asked_to_finish && !backup->is_finished)
        cond_wait_shielded(&backup->changed);
    backup->is_ready = false;
    staging_close(&backup->staging);
    json_decref(backup->plan.stored_templates);
    backup->service->backup = NULL;
    lock_release(&backup->service->backup_lock);
}

static int check_count(Error *err) {
    json_auto_t *backups = NULL;
    TRY(backups_list(&backups, err));
    if (json_array_size(backups) >= MAX_BACKUPS)
        return fail(err, ERR_LIMIT_REACHED,
                    "there are %d backups already; forget some with `airlock backups --forget`", MAX_BACKUPS);
    return 0;
}

int service_stage_backup(const Caller *caller, usec_t ttl, int (*report)(void *context, json_t *event),
                         void *context, Error *err) {
    Service *service = caller->service;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    if (service->node.member)
        return fail(
            err, -EOPNOTSUPP,
            "a node has nothing of its own to back up; docs/operations/fleet.md says how to back up a fleet");
    TRY(lock_acquire(&service->backup_lock, NEVER));
    _cleanup_(staged_free) StagedBackup backup = {
        service, .plan = {ttl ? clock_wall() + ttl : 0, report, context, json_array()}};
    const Staging *staging = &backup.staging;
    service->backup = &backup;
    TRY(check_count(err));
    TRY(move_templates_to_store(service->node.config, err));
    TRY(node_stage_backup(&service->node, &backup.plan, &backup.staging, err));

    backup.is_ready = true;
    TRY(report(context,
               json_pack("{ss, ss, ss, sb, sO, sO}", "event", "staged", "id", staging->id, "folder",
                         staging->draft.path, "needs_store", staging->needs_store, "stored_templates",
                         backup.plan.stored_templates, "warnings", staging->warnings)));
    while (!backup.is_finished)
        TRY(cond_wait(&backup.changed, NEVER));
    return 0;
}

int service_finish_backup(const Caller *caller, const char *id, Error *err) {
    StagedBackup *backup = caller->service->backup;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    if (!backup || !backup->is_ready || backup->is_asked_to_finish || !streq(backup->staging.id, id))
        return fail(err, -ENOENT,
                    "the server no longer has the backup's files, as it has been restarted; try again");
    backup->is_asked_to_finish = true;
    int r = staging_commit(&backup->staging, err);
    backup->is_finished = true;
    cond_broadcast(&backup->changed);
    expiry_timer_reschedule(&caller->service->backup_expiry);
    return r;
}

int service_list_backups(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    return backups_list(ret, err);
}

int service_forget_backup(const Caller *caller, const char *id, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    return backup_forget(id, err);
}
