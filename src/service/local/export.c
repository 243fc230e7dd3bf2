#include "service/local/export.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "node/audit_sealer.h"
#include "protocol/home_export.h"
#include "protocol/startup.h"
#include "sandbox/lifecycle.h"
#include "sandbox/move_to_store.h"
#include "service/local/export_records.h"
#include "service/local/store_tasks.h"
#include "service/service.h"
#include "store/objects.h"
#include "store/sandboxes.h"

static void sandboxes_free(ExportedSandboxes *sandboxes) {
    ARRAY_FOR_EACH(sandbox, sandboxes)
        sandbox_unref(*sandbox);
    free(sandboxes->items);
}

static int refuse_unreadable(const char *id, Error *err) {
    return fail(err, ERR_DAMAGED, "the sandbox %s has no readable row; run `sudo airlock recover`", id);
}

static int put_to_rest(Sandbox *sandbox, void *unused, Error *err) {
    const Folder work = sandbox_work_folder(&sandbox->folder);
    if (sandbox_is_live(sandbox))
        TRY(sandbox_suspend_because(sandbox, "its home was moved into a fleet", err));
    else if (sandbox->state == SANDBOX_FAILED && folder_has(&work, PART_DISK))
        TRY(sandbox_suspend_disk(sandbox, NULL, err));
    else if (sandbox->state == SANDBOX_FAILED)
        return fail(err, ERR_NOT_RUNNING, "it has failed and has no disk; roll it back, or remove it");
    return sandbox_move_to_store(sandbox, NULL, err);
}

/* One that ends with its client would be removed in a minute anyway, as no client can come back. */
static int settle(Sandbox *sandbox, Error *err) {
    if (sandbox->is_unreadable)
        return refuse_unreadable(sandbox_id(sandbox), err);
    int r =
        spec_outlasts_client(&sandbox->spec) ? sandbox_perform_unasked(sandbox, put_to_rest, NULL, err) : 0;
    if (sandbox->remove_requested || !spec_outlasts_client(&sandbox->spec))
        r = sandbox_remove(sandbox, err);
    return r < 0 ? fail_context(err, r, "cannot move the sandbox %s", sandbox_id(sandbox)) : 0;
}

/* From here on, nothing expires and nothing is collected. */
static void stand_still(Node *node) {
    node_stop(node);
    fiber_group_wait_below(&node->owners, 1, NEVER);
    fiber_group_stop(&node->background);
    audit_sealer_stop(node);
}

static int settle_all(Node *node, ExportedSandboxes *sandboxes, Error *err) {
    Sandbox *listed;
    TAILQ_FOREACH(listed, &node->sandboxes, link)
        ARRAY_PUSH(sandboxes, sandbox_ref(listed));
    TRY(node_adopt(node, err));
    if (node->unknown.count > 0)
        return refuse_unreadable(node->unknown.items[0], err);
    ARRAY_FOR_EACH(sandbox, sandboxes)
        TRY(settle(*sandbox, err));
    TRY(move_templates_to_store(node->config, err));
    stand_still(node);
    return 0;
}

static int create_file(Error *err) {
    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err)); /* which makes the folder */
    int file = open_at(AT_FDCWD, HOME_EXPORT, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    return file < 0 ? fail_code(err, file, "cannot write %s/" HOME_EXPORT, home_path()) : file;
}

static int export_all(Node *node, Error *err) {
    _cleanup_(sandboxes_free) ExportedSandboxes sandboxes = {};
    TRY(settle_all(node, &sandboxes, err));
    _close_ int file = TRY(create_file(err));
    TRY(export_records(node->database, &sandboxes, file, err));
    return home_export_write(file, "end", json_object(), STR(""), err);
}

static int refuse(const char *why, Error *err) {
    _close_ int file = TRY(create_file(err));
    return home_export_write(file, "end", json_pack("{so}", "refusal", json_sanitized(str_from(why))),
                             STR(""), err);
}

int service_export(const Config *config, const VmmDriver *driver, Error *err) {
    Config without_pool = *config;
    without_pool.n_pools = 0;
    without_pool.pool_follows_demand = false;
    Service *service;
    Error why = {};
    TRY(service_open(&without_pool, driver, &service, err));
    startup_ready();
    objects_begin_export();
    int r = export_all(&service->node, &why);
    if (r < 0)
        r = refuse(error_message(r, &why), err);
    service_close(service);
    return r;
}
