#include "service/local/store_tasks.h"

#include "base/log.h"
#include "sandbox/move_to_store.h"
#include "store/backups.h"
#include "store/collector.h"
#include "store/old_saves.h"
#include "store/state_folder.h"
#include "template/catalogue.h"

#define RETRY_TIME (1 * MINUTE)

/* Calls `step` until it succeeds, and logs each new error. */
static void retry(Service *service, int (*step)(Service *service, Error *err)) {
    Error last = {};
    do {
        Error err = {};
        service->busy_tasks++;
        int r = step(service, &err);
        service->busy_tasks--;
        cond_broadcast(&service->node.changed);
        if (r == 0 || service->node.stopping)
            return;
        if (!streq(err.message, last.message))
            log_line("%s", error_message(r, &err));
        last = err;
    } while (fiber_sleep(RETRY_TIME) == 0);
}

int move_templates_to_store(const Config *config, Error *err) {
    _strv_ Strv tenants = {};
    int result = 0;
    if (objects_are_for_store())
        list_tenants_with_templates(&tenants);
    FOR_EACH_OF(tenant, tenants.items, tenants.count) {
        _strv_ Strv names = {};
        template_list_names(*tenant, &names);
        FOR_EACH_OF(name, names.items, names.count) {
            Error why = {};
            TRY(fiber_maybe_yield());
            int r = catalogue_move_to_store(config, *tenant, *name, &why);
            if (r < 0)
                result = fail(err, r, "%s", error_message(r, &why));
        }
    }
    return result;
}

static bool has_anything_to_move(const Sandbox *sandbox) {
    const Folder *folder = &sandbox->folder;
    _strv_ Strv old = {};
    old_saves_list(folder, &old);
    return !sandbox->is_unreadable && (old.count > 0 || folder_has(folder, PART_IMAGE));
}

static int move_sandboxes(Node *node, Error *err) {
    _strv_ Strv ids = {};
    int result = 0;
    const Sandbox *listed;
    TAILQ_FOREACH(listed, &node->sandboxes, link)
        STRV_ADD(&ids, sandbox_id(listed));
    FOR_EACH_OF(id, ids.items, ids.count) {
        Error why = {};
        TRY(fiber_maybe_yield());
        _sandbox_ Sandbox *sandbox = node_find_by_id(node, str_from(*id));
        if (!sandbox || !has_anything_to_move(sandbox))
            continue;
        int r = sandbox_perform_unasked(sandbox, sandbox_move_to_store, NULL, &why);
        if (r < 0 && !sandbox->remove_requested)
            result = fail(err, r, "%s", error_message(r, &why));
    }
    return result;
}

static int move_all(Service *service, Error *err) {
    int templates = move_templates_to_store(service->node.config, err),
        r = move_sandboxes(&service->node, err) ?: templates;
    return r < 0 ? fail_context(err, r, "not all has moved to the store yet") : 0;
}

static void keep_moving(void *service) {
    retry(service, move_all);
}

static usec_t expire_backups(void *unused, usec_t now) {
    return backups_expire(now);
}

static int take_over(Service *service, Error *err) {
    if (objects_take_over(err) < 0 || take_over_withdraw(err) < 0)
        return fail_context(err, -EAGAIN, "cannot take over the store yet");
    collector_request();
    log_line("this home has taken over %s",
             objects_are_remote() ? "all that is in its store" : "nothing, as config.yaml names no store");
    return 0;
}

static void keep_taking_over(void *service) {
    retry(service, take_over);
}

void store_tasks_start(Service *service) {
    expiry_timer_start(&service->backup_expiry, &service->tasks, expire_backups, NULL);
    if (objects_are_remote())
        fiber_spawn(&service->tasks, keep_moving, service);
    if (take_over_is_requested())
        fiber_spawn(&service->tasks, keep_taking_over, service);
}
