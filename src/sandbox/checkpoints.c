#include "sandbox/checkpoints.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "sandbox/audit.h"
#include "sandbox/images.h"
#include "sandbox/lifecycle.h"
#include "sandbox/saves.h"
#include "sandbox/vm_control.h"
#include "store/checkpoints.h"
#include "store/failure_point.h"
#include "store/old_saves.h"

static const char *last_id(const json_t *list) {
    return json_text(json_array_get(list, json_array_size(list) - 1), "id");
}

/* Ids sort by age, even if the clock is set back. */
static char *next_id(const json_t *list) {
    const char *last = last_id(list);
    uint64_t following = *last ? strtoull(last + 1, NULL, 16) + 1 : 0, now = clock_wall() / MSEC;
    return xasprintf("c%011" PRIx64, MAX(now, following));
}

static size_t count_of(const json_t *list, bool automatic) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += json_is_true(json_object_get(json_array_get(list, i), "automatic")) == automatic;
    return count;
}

static int take(Sandbox *sandbox, SaveKind kind, json_t **ret, Error *err) {
    json_auto_t *list = NULL;
    _draft_ Folder draft = {};
    _save_ Save save = SAVE_CLOSED;
    TRY(checkpoints_list(&sandbox->folder, &list, err));
    if (kind == SAVE_CHECKPOINT && count_of(list, false) >= MAX_CHECKPOINTS)
        return fail(err, ERR_LIMIT_REACHED,
                    "the sandbox has %d checkpoints already; remove one with `airlock checkpoints --rm`",
                    MAX_CHECKPOINTS);
    TRY(sandbox->host->admit_save(sandbox, err));
    TRY(draft_new(&draft, err));
    TRY(sandbox_save(sandbox, kind, &draft, &save, err));

    _free_ char *id = next_id(list);
    TRY(checkpoint_add(&sandbox->folder, id, &draft, err));
    FAILURE_POINT("checkpoint.committed");
    sandbox_audit(sandbox, "checkpoint",
                  json_pack("{ss, sb}", "checkpoint", id, "automatic", kind == SAVE_AUTOMATIC), NULL);
    if (ret)
        *ret = checkpoint_describe(id, &save);
    return sandbox_flush_state(sandbox, err);
}

int sandbox_checkpoint(Sandbox *sandbox, void *ret, Error *err) {
    return take(sandbox, SAVE_CHECKPOINT, ret, err);
}

int sandbox_remove_checkpoint(Sandbox *sandbox, void *id, Error *err) {
    TRY(checkpoint_remove(&sandbox->folder, id, err));
    old_saves_drop_bases(&sandbox->folder);
    sandbox->saves = saves_size(&sandbox->folder);
    return 0;
}

int sandbox_checkpoint_automatically(Sandbox *sandbox, void *unused, Error *err) {
    json_auto_t *list = NULL;
    int r = take(sandbox, SAVE_AUTOMATIC, NULL, err);
    sandbox->next_checkpoint = after(sandbox->spec.checkpoint_every);
    TRY(r);
    TRY(checkpoints_list(&sandbox->folder, &list, err));
    for (size_t i = 0, left = count_of(list, true); left > sandbox->spec.checkpoint_keep; i++) {
        const json_t *checkpoint = json_array_get(list, i);
        if (!json_is_true(json_object_get(checkpoint, "automatic")))
            continue;
        TRY(sandbox_remove_checkpoint(sandbox, (void *)json_text(checkpoint, "id"), err));
        left--;
    }
    return 0;
}

/* Makes the checkpoint the sandbox's suspended state. The rest of a rollback is an ordinary resume. */
static int suspend_at(Sandbox *sandbox, const Save *save, Error *err) {
    _draft_ Folder draft = {};
    sandbox->is_stopping_guest = true;
    TRY(draft_new(&draft, err));
    TRY(part_link(&draft, PART_SAVE, save->file, err));
    _volume_commit_ VolumeCommit volumes = {};
    TRY(volume_commit_begin(sandbox, &volumes));
    if (sandbox_is_live(sandbox))
        TRY(sandbox_freeze(sandbox, 0, err) == -ECANCELED ? -ECANCELED : 0); /* a broken VMM is no obstacle */
    FAILURE_POINT("rollback.frozen");
    TRY(volume_commit_take(sandbox, &volumes, err));
    TRY(volume_commit_finish(sandbox, &volumes, err));
    return sandbox_commit_save(sandbox, &draft, err);
}

int sandbox_roll_back(Sandbox *sandbox, void *argument, Error *err) {
    const Rollback *rollback = argument;
    json_auto_t *list = NULL;
    _save_ Save save = SAVE_CLOSED;
    _draft_ Folder staged = {};
    TRY(checkpoints_list(&sandbox->folder, &list, err));
    if (!rollback->checkpoint && json_array_size(list) == 0)
        return fail(err, -ENOENT, "the sandbox has no checkpoint; `airlock checkpoint` takes one");
    const char *id = rollback->checkpoint ?: last_id(list);
    TRY(sandbox_open_save(sandbox, id, &save, err));
    TRY(sandbox->host->admit_wake(sandbox, err));
    _close_ int image =
        TRY(image_get(&sandbox->folder, &sandbox->transfer, err)); /* so that it is not evicted */
    TRY(work_draft_new(&staged, err));
    TRY(sandbox_stage(sandbox, &save, rollback->boot, &staged, err));

    int r = suspend_at(sandbox, &save, err);
    if (r < 0)
        return sandbox->state == SANDBOX_RUNNING ? sandbox_thaw(sandbox, err) ?: r : r;
    sandbox_audit(sandbox, "rollback", json_pack("{ss, sb}", "checkpoint", id, "boot", rollback->boot), NULL);
    r = sandbox_finish_suspend(sandbox, err);
    sandbox_disconnect(sandbox, "the sandbox has been rolled back");
    TRY(r);
    return sandbox_run_staged(sandbox, rollback->boot ? NULL : &save, &staged, err);
}
