#include "sandbox/lifecycle.h"

#include "node/admission.h"
#include "node/disk_guard.h"
#include "sandbox/saves.h"
#include "sandbox/vm_control.h"
#include "store/checkpoints.h"
#include "store/sandboxes.h"

#define FIRST_WORD_TIMEOUT (3 * MINUTE)

/* Short, since a pause may be meant to stop a guest that misbehaves. */
#define PAUSE_FLUSH_TIME (2 * SEC)

static int store_state(const Sandbox *sandbox, SandboxState state, Error *err) {
    return store_set_state(sandbox->node->database, sandbox_id(sandbox), sandbox_state_name(state), NULL,
                           err);
}

int sandbox_pause(Sandbox *sandbox, void *unused, Error *err) {
    if (sandbox->awaits_disk_space && sandbox->state == SANDBOX_PAUSED) { /* from now on it stays paused */
        sandbox->awaits_disk_space = false;
        sandbox->reason = (Error){};
        store_state(sandbox, SANDBOX_PAUSED, NULL);
    }
    if (sandbox->state != SANDBOX_RUNNING)
        return sandbox->state == SANDBOX_FAILED ? sandbox_has_failed(sandbox, err) : 0;
    sandbox->is_stopping_guest = true;
    int r = sandbox_freeze(sandbox, PAUSE_FLUSH_TIME, err) ?: store_state(sandbox, SANDBOX_PAUSED, err);
    if (r < 0)
        return sandbox_thaw(sandbox, err) ?: r;
    sandbox->awaits_disk_space = false;
    sandbox_enter(sandbox, SANDBOX_PAUSED, NULL);
    return 0;
}

int sandbox_commit_save(Sandbox *sandbox, const Folder *draft, Error *err) {
    TRY(part_move(draft, &sandbox->folder, PART_SAVE, err));
    int r = folder_flush(&sandbox->folder, err);
    /* While there is a live guest to go back to, a save that might not last is no save. */
    return r < 0 && sandbox_is_live(sandbox) && part_remove(&sandbox->folder, PART_SAVE, NULL) == 0 ? r : 0;
}

static int settle(Sandbox *sandbox, const char *reason, Error *err) {
    int r = sandbox_halt(sandbox, err) ?: part_remove(&sandbox->folder, PART_RESUMED, err) ?: part_remove(&sandbox->folder, PART_DISK, err);
    if (sandbox->state != SANDBOX_SUSPENDED) {
        sandbox_enter_because(sandbox, SANDBOX_SUSPENDED, reason, NULL);
        sandbox_note_saves(sandbox, NULL);
    }
    return r;
}

int sandbox_settle(Sandbox *sandbox, Error *err) {
    return settle(sandbox, "", err);
}

bool sandbox_undo_resume(Sandbox *sandbox) {
    Error why;
    error_format(&why, "it did not survive its resume: %.500s", sandbox->reason.message);
    sandbox_let_go(sandbox); /* a greeting that has just been answered may yet remove the save */
    if (part_rename(&sandbox->folder, PART_RESUMED, PART_SAVE, NULL) < 0)
        return false;
    folder_flush(&sandbox->folder, NULL);
    sandbox->saves = saves_size(&sandbox->folder);
    sandbox->failed_resumes++;
    settle(sandbox, why.message, NULL);
    return true;
}

usec_t tidy_due(const Sandbox *sandbox) {
    return sandbox->has_jail && !sandbox_is_live(sandbox) ? sandbox->next_tidy : NEVER;
}

int tidy_up(Sandbox *sandbox, void *unused, Error *err) {
    return sandbox->state == SANDBOX_FAILED ? sandbox_halt(sandbox, err) : sandbox_settle(sandbox, err);
}

int sandbox_suspend(Sandbox *sandbox, void *unused, Error *err) {
    return sandbox_suspend_because(sandbox, "", err);
}

int sandbox_suspend_because(Sandbox *sandbox, void *reason, Error *err) {
    if (sandbox->state == SANDBOX_SUSPENDED)
        return sandbox_settle(sandbox, err);
    _draft_ Folder draft = {};
    sandbox->is_stopping_guest = true;
    TRY(draft_new(&draft, err));
    int r = sandbox_save(sandbox, SAVE_SUSPENSION, &draft, err)
                ?: database_flush(sandbox->node->database, err) ?: sandbox_commit_save(sandbox, &draft, err);
    if (r == 0)
        return settle(sandbox, reason, err);
    return sandbox->state == SANDBOX_RUNNING ? sandbox_thaw(sandbox, err) ?: r : r;
}

static int resume_has_failed(const Sandbox *sandbox, Error *err) {
    return fail(
        err, ERR_NOT_RUNNING,
        "the sandbox is still suspended, as %.500s; try again, or start it from its disk with `airlock "
        "resume %s --boot`",
        sandbox->reason.message, sandbox_id(sandbox));
}

/* Up to the last moment at which it can still be called off. */
static int load(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err) {
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(staged, &files, err));
    TRY(sandbox_halt(sandbox, err));
    TRY(part_flush(staged, PART_DISK, err)); /* it is about to be the only copy */
    TRY(part_move(staged, &sandbox->folder, PART_DISK, err));
    TRY(part_move(staged, &sandbox->folder, PART_MEMORY, err));
    TRY(folder_flush(&sandbox->folder, err));
    bool is_same_guest = save && streq(json_text(save->manifest, "kind"), "suspension");
    int r = sandbox_launch(sandbox, files.of[PART_STATE],
                           FLAG_NEW_GATEWAY | (is_same_guest ? 0 : FLAG_DISOWN), err);
    TRY(r == ERR_INCOMPATIBLE && save ? save_is_stale(save, err) : r);
    return sandbox->state == SANDBOX_FAILED ? store_state(sandbox, SANDBOX_RUNNING, err)
                                            : part_rename(&sandbox->folder, PART_SAVE, PART_RESUMED, err);
}

int sandbox_revive(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err) {
    int r = load(sandbox, save, staged, err);
    if (r < 0) {
        tidy_up(sandbox, NULL, NULL);
        return r;
    }
    folder_flush(&sandbox->folder, NULL);
    sandbox->saves = saves_size(&sandbox->folder);

    if (sandbox->machine.channel.stopped && !sandbox->ended)
        sandbox_disconnect(sandbox, "its VMM has exited");
    sandbox_enter(sandbox, SANDBOX_RUNNING, NULL);
    r = sandbox_thaw(sandbox, err);
    return r == ERR_NOT_RUNNING && sandbox_undo_resume(sandbox) ? resume_has_failed(sandbox, err) : r;
}

static int resume_from_disk(Sandbox *sandbox, bool boot, Error *err) {
    _draft_ Folder staged = {};
    _save_ Save suspension = SAVE_CLOSED;
    Save *save = sandbox->state == SANDBOX_SUSPENDED ? &suspension : NULL;
    TRY(admission_to_wake(sandbox, err));
    TRY(save ? sandbox_open_save(sandbox, NULL, save, err) : sandbox_halt(sandbox, err));
    TRY(draft_new(&staged, err));
    TRY(sandbox_stage(sandbox, save, boot, &staged, err));
    if (!boot)
        return sandbox_revive(sandbox, save, &staged, err);
    sandbox_disconnect(sandbox, "the sandbox has been booted afresh from its disk");
    TRY(sandbox_revive(sandbox, NULL, &staged, err));
    sandbox_audit(sandbox, "boot", json_object(), NULL);
    return 0;
}

int sandbox_resume(Sandbox *sandbox, void *argument, Error *err) {
    bool boot = *(bool *)argument;
    if (sandbox->state == SANDBOX_FAILED && !boot)
        return sandbox_has_failed(sandbox, err);
    if (!sandbox_is_live(sandbox))
        return resume_from_disk(sandbox, boot, err);
    if (boot)
        return fail(err, -EEXIST,
                    "the sandbox is still in memory; suspend it first, or resume it without --boot");
    if (sandbox->state == SANDBOX_RUNNING)
        return 0;
    TRY(disk_guard_await_room(sandbox->node, err));
    sandbox->awaits_disk_space = false;
    TRY(sandbox_thaw(sandbox, err));
    sandbox_enter(sandbox, SANDBOX_RUNNING, NULL);
    return 0;
}

static int wait_for_news(Sandbox *sandbox, usec_t deadline, Error *err) {
    const Channel *channel = &sandbox->machine.channel;
    if (channel->stopped && !sandbox->is_frozen)
        return fail(err, ERR_NOT_RUNNING, "%s", channel->why_stopped.message);
    int r = cond_wait(&sandbox->changed, sandbox->is_frozen || sandbox->is_stopping_guest ? NEVER : deadline);
    return r == -ETIMEDOUT
               ? fail(err, r, "the sandbox does not answer; it may be overloaded, so try again or remove it")
               : r;
}

/* For one whose VMM has ended: until its owner has made it failed, or suspended again. */
static int await_verdict(Sandbox *sandbox) {
    while (sandbox_is_live(sandbox) && !sandbox->remove_requested && !sandbox->is_unlisted)
        TRY(cond_wait(&sandbox->changed, NEVER));
    return 0;
}

int sandbox_await_ready(Sandbox *sandbox, Error *err) {
    for (usec_t deadline = after(FIRST_WORD_TIMEOUT); !sandbox->greeting.is_answered && !sandbox->is_frozen &&
                                                      !sandbox->ended && !sandbox->awaits_disk_space;)
        TRY(wait_for_news(sandbox, deadline, err));
    if (!sandbox->ended)
        return 0;
    TRY(await_verdict(sandbox));
    return sandbox->state == SANDBOX_SUSPENDED ? resume_has_failed(sandbox, err)
                                               : fail(err, ERR_NOT_RUNNING, "%s", sandbox->reason.message);
}

int sandbox_wake(Sandbox *sandbox, Error *err) {
    unsigned failed_resumes = sandbox->failed_resumes;
    for (usec_t deadline = after(FIRST_WORD_TIMEOUT);;) {
        TRY(sandbox->ended ? await_verdict(sandbox) : 0);
        TRY(sandbox_await_start(sandbox, err));
        if (sandbox->failed_resumes != failed_resumes && sandbox->state == SANDBOX_SUSPENDED)
            return resume_has_failed(sandbox, err);
        sandbox->last_active = clock_wall();
        bool is_running = sandbox->state == SANDBOX_RUNNING && !sandbox->ended;
        if (is_running && sandbox->greeting.is_answered && !sandbox->is_stopping_guest)
            return 0;

        bool is_guests_turn = is_running && !sandbox->is_frozen && !sandbox->is_stopping_guest;
        TRY(is_running ? wait_for_news(sandbox, deadline, err)
                       : sandbox_perform(sandbox, sandbox_resume, &(bool){false}, err));
        if (!is_guests_turn)
            deadline = after(FIRST_WORD_TIMEOUT);
    }
}
