#include "member/move.h"

#include "member/sync.h"
#include "sandbox/lifecycle.h"
#include "sandbox/saves.h"
#include "store/collector.h"

#define USERS_TIMEOUT (2 * MINUTE)

static int save_ahead(Sandbox *sandbox, void *bytes, Error *err) {
    _draft_ Folder draft = {};
    _save_ Save save = SAVE_CLOSED;
    if (!sandbox_is_live(sandbox))
        return 0;
    TRY(draft_new(&draft, err));
    TRY(sandbox_save(sandbox, SAVE_AUTOMATIC, &draft, &save, err));
    TRY(part_rename(&draft, PART_SAVE, PART_AHEAD, err));
    *(uint64_t *)bytes = save.lengths[SAVE_DISK] + save.lengths[SAVE_MEMORY];
    return part_move(&draft, &sandbox->folder, PART_AHEAD, err);
}

int move_save_ahead(Placement *placement, uint64_t *ret_bytes, Error *err) {
    *ret_bytes = 0;
    return sandbox_perform_unasked(placement->sandbox, save_ahead, ret_bytes, err);
}

static int drop_save_ahead(Sandbox *sandbox, void *unused, Error *err) {
    TRY(part_remove(&sandbox->folder, PART_AHEAD, err));
    collector_request();
    return 0;
}

int move_call_off(Placement *placement, Error *err) {
    return sandbox_perform_unasked(placement->sandbox, drop_save_ahead, NULL, err);
}

static int suspend_to_move(Sandbox *sandbox, void *was_running, Error *err) {
    if (sandbox->state == SANDBOX_FAILED)
        return sandbox_suspend_disk(sandbox, NULL, err);
    if (!sandbox_is_live(sandbox))
        return 0;
    bool is_running = *(bool *)was_running = sandbox->state == SANDBOX_RUNNING || sandbox->awaits_host;
    sandbox->spec.is_moving = is_running;
    int r = sandbox_store_spec(sandbox, err)
                ?: sandbox_suspend_because(sandbox,
                                           is_running ? "it is moving to another node"
                                                      : "it was paused when it left its node",
                                           err);
    if (r < 0 && sandbox_is_live(sandbox)) {
        sandbox->spec.is_moving = false;
        sandbox_store_spec(sandbox, NULL);
    }
    return r;
}

static int hand_over(Placement *placement, Error *err) {
    bool was_running = false;
    for (usec_t deadline = after(USERS_TIMEOUT); placement->users > 1;)
        if (cond_wait(&placement->changed, deadline) < 0)
            return fail(err, -EAGAIN, "the sandbox is busy with another request; try again");
    TRY(sandbox_perform_unasked(placement->sandbox, suspend_to_move, &was_running, err));
    TRY(sync_commit(placement, err));
    return was_running;
}

int move_hand_over(Placement *placement, uint64_t next_node, Error *err) {
    if (placement->is_moving)
        return fail(err, -EAGAIN, "the sandbox is being moved already; try again");
    placement->is_moving = true;
    placement->next_node = next_node;
    int r = hand_over(placement, err);
    if (r < 0 && placement->sandbox->state != SANDBOX_SUSPENDED) {
        placement->is_moving = false;
        placement->next_node = 0;
        cond_broadcast(&placement->changed);
    }
    return r;
}
