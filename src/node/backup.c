#include "node/backup.h"

#include <unistd.h>

#include "base/alloc.h"
#include "sandbox/images.h"
#include "sandbox/move_to_store.h"
#include "sandbox/saves.h"
#include "store/failure_point.h"
#include "store/sandboxes.h"

#define LEFT_OUT "it was not in the backup that this home was restored from"

/* What the backup has of one sandbox. */
typedef struct {
    Sandbox *sandbox;
    Staging *staging;
    bool is_staged;
    SandboxState state;
    char *reason;
} Item;

typedef ARRAY_OF(Item) Items;

static void items_free(Items *items) {
    ARRAY_FOR_EACH(item, items) {
        sandbox_unref(item->sandbox);
        free(item->reason);
    }
    free(items->items);
}

static bool has_disk(const Sandbox *sandbox) {
    const Folder work = sandbox_work_folder(&sandbox->folder);
    return folder_has(&work, PART_DISK);
}

static int stage_now(Sandbox *sandbox, void *argument, Error *err) {
    Item *item = argument;
    _draft_ Folder draft = {};
    _save_ Save save = SAVE_CLOSED;
    bool is_live = sandbox_is_live(sandbox),
         is_saved = is_live || (sandbox->state == SANDBOX_FAILED && has_disk(sandbox));
    TRY(sandbox_move_to_store(sandbox, NULL, err));
    if (is_saved) {
        TRY(draft_new(&draft, err));
        TRY(is_live ? sandbox_save(sandbox, SAVE_CHECKPOINT, &draft, &save, err)
                    : sandbox_save_disk(sandbox, &draft, &save, err));
    }
    TRY(staging_add_sandbox(item->staging, &sandbox->folder, is_saved ? &draft : NULL, err));
    item->state = is_saved ? SANDBOX_SUSPENDED : sandbox->state;
    item->reason = is_live ? xstrdup("it was in memory when the backup was made")
                   : is_saved
                       ? xasprintf("it had failed when the backup was made: %.500s", sandbox->reason.message)
                   : sandbox->reason.message[0] ? xstrdup(sandbox->reason.message)
                                                : NULL;
    item->is_staged = true;
    return 0;
}

static int stage_sandbox(const BackupPlan *plan, Item *item, Error *err) {
    Sandbox *sandbox = item->sandbox;
    const Folder staged = staged_folder(item->staging, &sandbox->folder);
    _transfer_events_ TransferEvents events = {&sandbox->transfer, plan->report, plan->context};
    transfer_events_start(&events);
    int r = sandbox_perform_unasked(sandbox, stage_now, item, err);

    /* Its VMM may have been lost in the middle of the save. Its disk is still there. */
    if (r < 0 && r != -ECANCELED && !sandbox->remove_requested &&
        (sandbox->vmm_is_lost || sandbox->state == SANDBOX_FAILED))
        r = folder_remove(&staged, err) ?: sandbox_perform_unasked(sandbox, stage_now, item, err);
    if (sandbox->remove_requested)
        return 0;
    return r < 0 ? fail_context(err, r, "cannot back up the sandbox %s", sandbox_id(sandbox)) : 0;
}

static int store_stock_images(const Node *node, BackupPlan *plan, Error *err) {
    _stock_images_ StockImages stocks = stock_images_list();
    Transfer transfer = {};
    _transfer_events_ TransferEvents events = {&transfer, plan->report, plan->context};
    transfer_events_start(&events);
    ARRAY_FOR_EACH(stock, &stocks) {
        const Folder stored = stock_image_folder(stock->digest);
        TRY(image_store_stock(node->config, stock, &transfer, err));
        if (folder_has(&stored, PART_IMAGE_SAVE))
            json_array_append_new(plan->stored_templates, json_string(stock->name));
    }
    return 0;
}

/* The spec is the latest, since a policy that has been replaced may name secrets that are gone. */
static int write_row(const Item *item, Error *err) {
    const Sandbox *sandbox = item->sandbox;
    const Folder folder = staged_folder(item->staging, &sandbox->folder);
    const char *id = sandbox_id(sandbox), *state = sandbox_state_name(item->state);
    json_auto_t *spec = spec_to_json(&sandbox->spec);
    close(TRY(folder_open(&folder, err)));
    TRY(store_write_record(&folder, spec, false, err));
    TRY(store_set_spec(item->staging->database, id, spec, err));
    return store_set_state(item->staging->database, id, state, item->reason, err);
}

/* `kept` is the set of the sandboxes in the backup. `ended` gets those whose rows this marks as removed. */
static int end_other_rows(const Staging *staging, const json_t *kept, json_t *ended, Error *err) {
    json_auto_t *rows = NULL;
    for (json_int_t cursor = 0; TRY(store_list_sandboxes(staging->database, &cursor, &rows, err));) {
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const char *id = json_text(json_array_get(rows, i), "id");
            if (json_object_get(kept, id))
                continue;
            TRY(store_set_state(staging->database, id, sandbox_state_name(SANDBOX_REMOVED), LEFT_OUT, err));
            json_object_set_new(ended, id, json_null());
        }
    }
    return 0;
}

static int stage_rows_and_logs(const Node *node, Staging *staging, const Items *items, const Strv *unknown,
                               Error *err) {
    json_auto_t *kept = json_object(), *ended = json_object();
    TRY(staging_add_database(staging, node->database, err));
    ARRAY_FOR_EACH(item, items) {
        const Folder staged = staged_folder(staging, &item->sandbox->folder);
        if (item->is_staged && !item->sandbox->remove_requested) {
            TRY(write_row(item, err));
            json_object_set_new(kept, sandbox_id(item->sandbox), json_null());
        } else {
            TRY(folder_remove(&staged, err));
        }
    }
    FOR_EACH_OF(id, unknown->items, unknown->count) {
        const Folder folder = sandbox_folder(*id), staged = staged_folder(staging, &folder);
        if (store_is_removed(staging->database, *id))
            TRY(folder_remove(&staged, err));
        json_object_set_new(kept, *id, json_null());
    }
    TRY(end_other_rows(staging, kept, ended, err));
    return staging_add_logs(staging, ended, node->config->audit_retention, err);
}

int node_stage_backup(Node *node, BackupPlan *plan, Staging *staging, Error *err) {
    _cleanup_(items_free) Items items = {};
    _strv_ Strv unknown = {};
    staging->link_image = link_image;
    TRY(staging_open(staging, err));
    TRY(objects_are_remote() ? store_stock_images(node, plan, err) : 0);

    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link) {
        if (sandbox->is_unreadable)
            STRV_ADD(&unknown, sandbox_id(sandbox));
        else if (spec_outlasts_client(&sandbox->spec))
            ARRAY_PUSH(&items, (Item){sandbox_ref(sandbox), staging});
    }
    FOR_EACH_OF(id, node->unknown.items, node->unknown.count)
        STRV_ADD(&unknown, *id);

    ARRAY_FOR_EACH(item, &items)
        TRY(stage_sandbox(plan, item, err));
    FOR_EACH_OF(id, unknown.items, unknown.count) {
        const Folder folder = sandbox_folder(*id);
        TRY(staging_add_unknown(staging, &folder, err));
    }
    FAILURE_POINT("backup.sandboxes_staged");
    TRY(staging_add_rest(staging, err));
    TRY(stage_rows_and_logs(node, staging, &items, &unknown, err));
    return staging_add_objects(staging, plan->expires, err);
}
