#include "sandbox/lifecycle.h"

#include <assert.h>

#include "base/home.h"
#include "base/log.h"
#include "sandbox/audit.h"
#include "sandbox/images.h"
#include "sandbox/saves.h"
#include "sandbox/spans.h"
#include "sandbox/vm_control.h"
#include "store/failure_point.h"
#include "store/sandboxes.h"
#include "store/snapshot_cache.h"

#define READY_TIMEOUT (3 * MINUTE)
#define DISK_SPACE_TIMEOUT (1 * SEC)

/* Short, since a pause may be meant to stop a guest that misbehaves. */
#define PAUSE_FLUSH_TIME (2 * SEC)

/* Changes the state in memory, and tells everyone who waits for that. */
static void apply_event(Sandbox *sandbox, SandboxEvent event) {
    int next = sandbox_state_after(sandbox->state, event);
    assert(next >= 0);
    sandbox->state = (SandboxState)next;
    sandbox->host->recount(sandbox);
    cond_broadcast(&sandbox->changed);
    sandbox->host->announce(sandbox);
}

static int store_state(const Sandbox *sandbox, SandboxState state, const char *reason, Error *err) {
    return store_set_state(sandbox->host->database, sandbox_id(sandbox), sandbox_state_name(state), reason,
                           err);
}

int sandbox_transition(Sandbox *sandbox, SandboxEvent event, const char *reason, Error *err) {
    if (event == ON_RESTORE && sandbox->spec.is_moving) {
        sandbox->spec.is_moving = false;
        sandbox_store_spec(sandbox, NULL);
    } else if ((event == ON_START || event == ON_RESTORE) && sandbox_has_timeout(sandbox)) {
        sandbox_set_expiry(sandbox, clock_wall() + TIMEOUT_ON_WAKING, NULL);
    }

    /* Whoever reported a lost VMM or requested a removal has given the reason already. */
    if (event != ON_VMM_LOST && !sandbox->vmm_is_lost && !sandbox->remove_requested)
        error_format(&sandbox->reason, "%s", reason);
    reason = sandbox->reason.message[0] ? sandbox->reason.message : NULL;

    apply_event(sandbox, event);
    if (event != ON_REMOVE && !sandbox->is_disowned)
        sandbox_audit_state(sandbox, reason);
    if (event == ON_REMOVED)
        TRY(sandbox->host->seal_log(sandbox, err));
    return store_state(sandbox, sandbox->state, reason, err);
}

int sandbox_pause(Sandbox *sandbox, void *unused, Error *err) {
    /* One that the host has paused now stays paused when the host could let it run again. */
    if (sandbox->awaits_host && sandbox->state == SANDBOX_PAUSED) {
        sandbox->awaits_host = false;
        sandbox->reason = (Error){};
        store_state(sandbox, SANDBOX_PAUSED, NULL, NULL);
    }
    if (!sandbox_accepts(sandbox, ON_PAUSE))
        return sandbox->state == SANDBOX_FAILED ? sandbox_has_failed(sandbox, err) : 0;
    sandbox->is_stopping_guest = true;

    /* A pause that cannot be stored is undone, since the next server would let the guest run. */
    int r = sandbox_freeze(sandbox, PAUSE_FLUSH_TIME, err) ?: store_state(sandbox, SANDBOX_PAUSED, NULL, err);
    if (r < 0)
        return sandbox_thaw(sandbox, err) ?: r;
    sandbox->awaits_host = false;
    sandbox_transition(sandbox, ON_PAUSE, "", NULL);
    return 0;
}

int sandbox_commit_save(Sandbox *sandbox, const Folder *draft, Error *err) {
    TRY(part_move(draft, &sandbox->folder, PART_SAVE, err));
    FAILURE_POINT("suspend.committed");
    int r = folder_flush(&sandbox->folder, err);
    /* A save that may not survive a power cut is taken back, if there is still a guest to carry on with. */
    return r < 0 && sandbox_is_live(sandbox) && part_remove(&sandbox->folder, PART_SAVE, NULL) == 0 ? r : 0;
}

/* The disk goes last, so that adoption can tell from it whether there may still be a jail. */
static int remove_live_guest(Sandbox *sandbox, Error *err) {
    TRY(sandbox_halt(sandbox, err));
    FAILURE_POINT("suspend.vmm_removed");
    TRY(part_remove(&sandbox->folder, PART_RESUMED, err));
    TRY(folder_has(&sandbox->folder, PART_AHEAD) ? part_remove(&sandbox->folder, PART_AHEAD, err) : 0);
    return store_remove_guest(&sandbox->folder, err);
}

static int finish_suspend(Sandbox *sandbox, const char *reason, Error *err) {
    int r = remove_live_guest(sandbox, err);
    FAILURE_POINT("suspend.disk_removed");
    if (sandbox_accepts(sandbox, ON_SUSPEND)) {
        sandbox_transition(sandbox, ON_SUSPEND, reason, NULL);
        sandbox_flush_state(sandbox, NULL);
    }
    return r;
}

int sandbox_finish_suspend(Sandbox *sandbox, Error *err) {
    return finish_suspend(sandbox, "", err);
}

bool sandbox_undo_resume(Sandbox *sandbox) {
    Error why;
    error_format(&why, "it did not survive its resume: %.500s", sandbox->reason.message);
    sandbox_detach(sandbox); /* or an identity update that is just ending could delete the save */
    _save_ Save held = SAVE_CLOSED;
    save_open(part_open_readonly(&sandbox->folder, PART_RESUMED), "", &held, NULL);
    if (part_rename(&sandbox->folder, PART_RESUMED, PART_SAVE, NULL) < 0)
        return false;
    folder_flush(&sandbox->folder, NULL);
    sandbox->saves = saves_size(&sandbox->folder);
    sandbox->failed_resumes++;
    finish_suspend(sandbox, why.message, NULL);
    return true;
}

int sandbox_clean_up(Sandbox *sandbox, void *unused, Error *err) {
    return sandbox->state == SANDBOX_FAILED ? sandbox_halt(sandbox, err)
                                            : sandbox_finish_suspend(sandbox, err);
}

int sandbox_suspend(Sandbox *sandbox, void *unused, Error *err) {
    return sandbox_suspend_because(sandbox, "", err);
}

int sandbox_suspend_because(Sandbox *sandbox, void *reason, Error *err) {
    if (!sandbox_accepts(sandbox, ON_SUSPEND))
        return sandbox_finish_suspend(sandbox, err);
    _draft_ Folder draft = {};
    _save_ Save save = SAVE_CLOSED;
    sandbox->is_stopping_guest = true;
    TRY(draft_new(&draft, err));
    int r = sandbox_save(sandbox, SAVE_SUSPENSION, &draft, &save, err)
                ?: database_flush(sandbox->host->database, err) ?: sandbox_commit_save(sandbox, &draft, err);
    if (r < 0)
        return sandbox->state == SANDBOX_RUNNING ? sandbox_thaw(sandbox, err) ?: r : r;
    const Folder last = sandbox_last_snapshot(&sandbox->folder);
    snapshot_cache_put(sandbox_id(sandbox), &last, snapshot_cache_limit(sandbox->host->config));
    return finish_suspend(sandbox, reason, err);
}

int sandbox_suspend_disk(Sandbox *sandbox, void *unused, Error *err) {
    _draft_ Folder draft = {};
    _save_ Save save = SAVE_CLOSED;
    TRY(draft_new(&draft, err));
    TRY(image_store(sandbox->host->config, &sandbox->folder, sandbox->spec.tenant, &sandbox->transfer, err));
    TRY(sandbox_save_disk(sandbox, &draft, &save, err));
    TRY(sandbox_commit_save(sandbox, &draft, err));
    return finish_suspend(sandbox, "it had failed, so only its disk is saved; resume it with --boot", err);
}

static int resume_has_failed(const Sandbox *sandbox, Error *err) {
    return fail(
        err, ERR_NOT_RUNNING,
        "the sandbox is still suspended, as %.500s; try again, or start it from its disk with `airlock "
        "resume %s --boot`",
        sandbox->reason.message, sandbox_id(sandbox));
}

/* Puts the staged snapshot in place and starts a VMM on them, frozen. Only the last step is irreversible. */
static int load_staged(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err) {
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(staged, &files, err));
    TRY(sandbox_halt(sandbox, err));
    TRY(sandbox_install_snapshot(sandbox, &files, true, err));
    FAILURE_POINT("resume.disk_moved");
    bool is_same_guest = save && streq(json_text(save->manifest, "kind"), "suspension");
    const json_t *saved_on = save ? json_object_get(save->manifest, "platform") : NULL;
    int r = sandbox_launch(sandbox, saved_on, save ? save->manifest : NULL,
                           FLAG_NEW_GATEWAY | (is_same_guest ? 0 : FLAG_DISOWN), err);
    TRY(r == ERR_INCOMPATIBLE && save ? save_cannot_be_restored(save, err) : r);
    return sandbox->state == SANDBOX_FAILED ? store_state(sandbox, SANDBOX_RUNNING, NULL, err)
                                            : part_rename(&sandbox->folder, PART_SAVE, PART_RESUMED, err);
}

int sandbox_run_staged(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err) {
    int r = load_staged(sandbox, save, staged, err);
    if (r < 0) {
        sandbox_clean_up(sandbox, NULL, NULL);
        return r;
    }
    FAILURE_POINT("resume.committed");
    folder_flush(&sandbox->folder, NULL);
    sandbox->saves = saves_size(&sandbox->folder);

    if (sandbox->machine.channel.stopped && !sandbox->vmm_is_lost)
        sandbox_disconnect(sandbox, "its VMM has exited");
    sandbox_transition(sandbox, ON_RESTORE, "", NULL);
    FAILURE_POINT("resume.state_stored");
    r = sandbox_thaw(sandbox, err);
    return r == ERR_NOT_RUNNING && sandbox_undo_resume(sandbox) ? resume_has_failed(sandbox, err) : r;
}

static int resume_from_disk(Sandbox *sandbox, bool boot, Error *err) {
    _draft_ Folder staged = {};
    _save_ Save suspension = SAVE_CLOSED;
    Save *save = sandbox->state == SANDBOX_SUSPENDED ? &suspension : NULL;
    TRY(sandbox->host->admit_wake(sandbox, err));
    TRY(save ? sandbox_open_save(sandbox, NULL, save, err) : sandbox_halt(sandbox, err));
    TRY(work_draft_new(&staged, err));
    TRY(sandbox_stage(sandbox, save, boot, &staged, err));
    if (!boot)
        return sandbox_run_staged(sandbox, save, &staged, err);
    sandbox_disconnect(sandbox, "the sandbox has been booted afresh from its disk");
    TRY(sandbox_run_staged(sandbox, NULL, &staged, err));
    sandbox_audit(sandbox, "boot", json_object(), NULL);
    return 0;
}

/* The disk guard may not have seen yet that space has just been freed, so this waits a moment. */
static int await_host(const Sandbox *sandbox, Error *err) {
    if (*sandbox->host->lease_has_ended)
        return fail(err, ERR_UNAVAILABLE,
                    "the sandbox is paused until its node has renewed its lease; try again");
    for (usec_t deadline = after(DISK_SPACE_TIMEOUT); host_disk_is_full(sandbox);)
        if (cond_wait(sandbox->host->changed, deadline) < 0)
            return fail(
                err, -ENOSPC,
                "the sandbox is paused, as the disk is full; free some space for %s, and it carries on",
                home_path());
    return 0;
}

int sandbox_resume(Sandbox *sandbox, void *argument, Error *err) {
    bool boot = *(bool *)argument;
    if (sandbox->state == SANDBOX_FAILED && !boot)
        return sandbox_has_failed(sandbox, err);
    if (sandbox_accepts(sandbox, ON_RESTORE))
        return resume_from_disk(sandbox, boot, err);
    if (boot)
        return fail(err, -EEXIST,
                    "the sandbox is still in memory; suspend it first, or resume it without --boot");
    if (!sandbox_accepts(sandbox, ON_UNPAUSE))
        return 0;
    TRY(await_host(sandbox, err));
    sandbox->awaits_host = false;
    TRY(sandbox_thaw(sandbox, err));
    sandbox_transition(sandbox, ON_UNPAUSE, "", NULL);
    return 0;
}

static int wait_for_change(Sandbox *sandbox, usec_t deadline, Error *err) {
    const Channel *channel = &sandbox->machine.channel;
    if (channel->stopped && !sandbox->is_frozen)
        return fail(err, ERR_NOT_RUNNING, "%s", channel->why_stopped.message);
    int r = cond_wait(&sandbox->changed, sandbox->is_frozen || sandbox->is_stopping_guest ? NEVER : deadline);
    return r == -ETIMEDOUT
               ? fail(err, r, "the sandbox does not answer; it may be overloaded, so try again or remove it")
               : r;
}

/* Waits until the owner has made the sandbox failed, or suspended again. */
static int await_lost_vmm_handled(Sandbox *sandbox) {
    while (sandbox_is_live(sandbox) && !sandbox->remove_requested && !sandbox->is_unlisted)
        TRY(cond_wait(&sandbox->changed, NEVER));
    return 0;
}

int sandbox_await_ready(Sandbox *sandbox, Error *err) {
    for (usec_t deadline = after(READY_TIMEOUT);
         !sandbox->identity.is_done && !sandbox->is_frozen && !sandbox->vmm_is_lost && !sandbox->awaits_host;)
        TRY(wait_for_change(sandbox, deadline, err));
    if (!sandbox->vmm_is_lost)
        return sandbox->identity.is_done && sandbox->mounts.result < 0
                   ? fail(err, sandbox->mounts.result, "%s", sandbox->mounts.why.message)
                   : 0;
    TRY(await_lost_vmm_handled(sandbox));
    return sandbox->state == SANDBOX_SUSPENDED ? resume_has_failed(sandbox, err)
                                               : fail(err, ERR_NOT_RUNNING, "%s", sandbox->reason.message);
}

int sandbox_wake(Sandbox *sandbox, Error *err) {
    unsigned failed_resumes = sandbox->failed_resumes;
    for (usec_t deadline = after(READY_TIMEOUT);;) {
        TRY(sandbox->vmm_is_lost ? await_lost_vmm_handled(sandbox) : 0);
        TRY(sandbox_await_start(sandbox, err));
        if (sandbox->failed_resumes != failed_resumes && sandbox->state == SANDBOX_SUSPENDED)
            return resume_has_failed(sandbox, err);
        sandbox->last_active = clock_wall();
        bool is_running = sandbox->state == SANDBOX_RUNNING && !sandbox->vmm_is_lost;
        if (is_running && sandbox->identity.is_done && !sandbox->is_stopping_guest)
            return 0;

        bool awaits_guest = is_running && !sandbox->is_frozen && !sandbox->is_stopping_guest;
        TRY(is_running ? wait_for_change(sandbox, deadline, err)
                       : sandbox_perform(sandbox, sandbox_resume, &(bool){false}, err));
        if (!awaits_guest) /* only the time that the guest takes counts */
            deadline = after(READY_TIMEOUT);
    }
}

static int try_removal(Sandbox *sandbox, bool ever_ran, Error *err) {
    const SandboxHost *host = sandbox->host;
    _locked_ Lock *held = lock_hold(&sandbox->spec_lock);
    TRY(sandbox->has_jail ? machine_remove_jail(sandbox_id(sandbox), err) : 0);
    sandbox->has_jail = false;
    cond_broadcast(&sandbox->gateway.changed);
    TRY(ever_ran ? volumes_commit_for_removal(sandbox, err) : 0);
    TRY(store_remove_folders(&sandbox->folder, err));

    /* If this cannot be stored, the next server removes the sandbox again, and finds nothing to do. */
    if (ever_ran) {
        sandbox_transition(sandbox, ON_REMOVED, "", NULL);
        if (spec_outlasts_client(&sandbox->spec))
            database_flush(host->database, NULL);
    } else {
        /* One that never started leaves neither a row nor a log. */
        apply_event(sandbox, ON_REMOVED);
        host->discard_log(sandbox);
        store_forget_sandbox(host->database, sandbox_id(sandbox), NULL);
    }
    return 0;
}

static void await_next_removal_attempt(Sandbox *sandbox) {
    log_line("cannot remove sandbox %s yet: %s", sandbox_id(sandbox), sandbox->removal_error.message);
    sandbox->failed_removals++;
    cond_broadcast(sandbox->host->changed);
    cond_broadcast(&sandbox->changed);
    cond_wait(&sandbox->changed, after(MIN(sandbox->failed_removals, 60) * SEC));
}

void sandbox_tear_down(Sandbox *sandbox) {
    bool ever_ran = sandbox->state != SANDBOX_STARTING, flushes = volumes_need_last_flush(sandbox);
    usec_t start = clock_now();
    if (sandbox_accepts(sandbox, ON_REMOVE))
        sandbox_transition(sandbox, ON_REMOVE, "", NULL);
    while (flushes && volumes_flush_for_removal(sandbox, &sandbox->removal_error) < 0) {
        if (server_is_stopping(sandbox))
            return; /* the next server carries on */
        await_next_removal_attempt(sandbox);
    }
    Error why;
    error_format(&why, "the sandbox has been removed%s%s", sandbox->reason.message[0] ? ": " : "",
                 sandbox->reason.message);
    channel_stop(&sandbox->machine.channel, why.message);
    _effective_policy_ EffectivePolicy *policy = effective_policy_ref(sandbox->spec.policy);
    sandbox->host->release_secrets(sandbox, &policy->secrets);

    while (try_removal(sandbox, ever_ran, &sandbox->removal_error) < 0 && !server_is_stopping(sandbox))
        await_next_removal_attempt(sandbox);
    span_end(SPAN_REMOVAL, start);
}
