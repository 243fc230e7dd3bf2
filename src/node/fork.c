#include "node/fork.h"

#include "base/fd.h"
#include "node/admission.h"
#include "node/create.h"
#include "sandbox/approvals.h"
#include "sandbox/audit.h"
#include "sandbox/saves.h"
#include "store/failure_point.h"
#include "store/sandboxes.h"
#include "vmm/platform.h"

typedef struct {
    const char *checkpoint;
    Folder origin, snapshot;
    json_t *platform; /* that the memory in `snapshot` comes from */
    usec_t pause;
    Sandbox *children[MAX_FORKS];
    size_t count;
} ForkBatch;

static void batch_free(ForkBatch *batch) {
    while (batch->count > 0)
        sandbox_unref(batch->children[--batch->count]);
    json_decref(batch->platform);
    draft_discard(&batch->origin);
    draft_discard(&batch->snapshot);
}

static int copy_live(Sandbox *parent, ForkBatch *batch, Error *err) {
    const Folder last = sandbox_last_snapshot(&parent->folder);
    _files_ Files files = FILES_CLOSED;
    int r = platform_check_now(parent->spec.platform, parent->node->driver, err);
    if (r == ERR_INCOMPATIBLE) {
        Error why = *err;
        return fail(err, r, "the sandbox cannot be forked: %.400s; suspend it, and resume it with --boot",
                    why.message);
    }
    TRY(r);
    _volume_commit_ VolumeCommit volumes = {};
    TRY(capture_take(parent, 0, &volumes, &batch->pause, err));
    TRY(volume_commit_finish(parent, &volumes, err)); /* so that the children see what the parent does */
    batch->platform = json_incref(parent->spec.platform);
    TRY(files_open(&last, &files, err));
    return snapshot_share(&files, &batch->snapshot, err);
}

static int copy_saved(Sandbox *parent, ForkBatch *batch, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    TRY(sandbox_open_save(parent, batch->checkpoint, &save, err));
    batch->platform = json_incref(json_object_get(save.manifest, "platform"));
    return sandbox_stage(parent, &save, false, &batch->snapshot, err);
}

/* From here on the children need nothing of the parent's. */
static int make_origin(Sandbox *parent, void *argument, Error *err) {
    ForkBatch *batch = argument;
    if (!batch->checkpoint && parent->state == SANDBOX_FAILED)
        return sandbox_has_failed(parent, err);
    TRY(!batch->checkpoint && sandbox_is_live(parent) ? copy_live(parent, batch, err)
                                                      : copy_saved(parent, batch, err));
    _close_ int spent = TRY(store_open_budget_usage(&parent->folder, err));
    TRY(part_link(&batch->origin, PART_SPENT, spent, err));
    _close_ int cookies = TRY(part_open(&parent->folder, PART_COOKIES, err));
    TRY(part_copy(&batch->origin, PART_COOKIES, layers_of(cookies), err));
    return sandbox_share_parts(parent, &batch->origin, err);
}

/* What an admin has allowed one sandbox, an agent must not multiply by forking it. */
static int check_key_policy(const Sandbox *parent, const json_t *key_policy, Error *err) {
    if (key_policy && !json_equal(key_policy, parent->spec.policy->key_policy))
        return fail(
            err, -EACCES,
            "an admin has changed this sandbox's policy, which its forks would inherit; ask an admin to fork "
            "it, or set a policy of your own first");
    return 0;
}

static int start_children(Sandbox *parent, ForkBatch *batch, const ForkRequest *request, Error *err) {
    json_auto_t *ids = json_array();
    for (; batch->count < request->count; batch->count++) {
        Sandbox **child = &batch->children[batch->count];
        TRY(check_key_policy(parent, request->key_policy, err)); /* again, as each create yields */
        _spec_ SandboxSpec spec = spec_for_fork(&parent->spec, sandbox_id(parent));
        spec.ticket = request->ticket;
        json_decref(spec.platform);
        spec.platform = json_incref(batch->platform);
        TRY(approvals_note_fork(&spec, request->key, err));
        TRY(node_create(parent->node, &spec, child, err));
        (*child)->origin = batch->origin;
        (*child)->origin_snapshot = batch->snapshot;
        sandbox_audit(*child, "fork",
                      json_pack("{ss, ss*}", "parent", sandbox_id(parent), "checkpoint", batch->checkpoint),
                      NULL);
        json_array_append_new(ids, json_string(sandbox_id(*child)));
    }
    sandbox_audit(parent, "fork",
                  json_pack("{sO, ss*, sf}", "children", ids, "checkpoint", batch->checkpoint,
                            "paused_seconds", (double)batch->pause / SEC),
                  NULL);
    for (size_t i = 0; i < batch->count; i++)
        TRY(sandbox_await_start(batch->children[i], err));
    FAILURE_POINT("fork.children_started");
    return 0;
}

int fork_check_count(json_int_t count, Error *err) {
    if (count < 1 || count > MAX_FORKS)
        return fail(err, -EINVAL, "that number of forks is out of range; give 1 to %d", MAX_FORKS);
    return 0;
}

int sandbox_fork(Sandbox *parent, const ForkRequest *request, json_t **ret, Error *err) {
    _cleanup_(batch_free) ForkBatch batch = {.checkpoint = request->checkpoint};
    TRY(check_key_policy(parent, request->key_policy, err));
    TRY(admission_check(parent->node, &parent->spec, request->count, err));
    TRY(draft_new(&batch.origin, err));
    TRY(work_draft_new(&batch.snapshot, err));
    TRY(sandbox_perform(parent, make_origin, &batch, err));
    FAILURE_POINT("fork.parent_copied");

    int r = start_children(parent, &batch, request, err);
    if (r < 0) {
        for (size_t i = 0; i < batch.count; i++)
            sandbox_request_removal(batch.children[i]);
        for (size_t i = 0; i < batch.count; i++)
            sandbox_remove(batch.children[i], NULL);
        return r;
    }
    *ret = json_array();
    for (size_t i = 0; i < batch.count; i++)
        json_array_append_new(*ret, sandbox_describe(batch.children[i]));
    return 0;
}
