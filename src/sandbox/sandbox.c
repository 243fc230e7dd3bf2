#include "sandbox/sandbox.h"

#include "base/alloc.h"
#include "store/sandboxes.h"

Sandbox *sandbox_new(const SandboxHost *host, const char *id, SandboxSpec *spec, SandboxState state) {
    Sandbox *sandbox = NEW(Sandbox);
    *sandbox =
        (Sandbox){.references = 1, .host = host, .spec = *spec, .state = state, .lease_deadline = NEVER};
    machine_init(&sandbox->machine, id, spec->driver, spec->size);
    TAILQ_INIT(&sandbox->operations);
    sandbox->folder = sandbox_folder(sandbox_id(sandbox));
    *spec = (SandboxSpec){};
    return sandbox;
}

Sandbox *sandbox_ref(Sandbox *sandbox) {
    sandbox->references++;
    return sandbox;
}

void sandbox_unref(Sandbox *sandbox) {
    if (!sandbox || --sandbox->references > 0)
        return;
    machine_free(&sandbox->machine);
    spec_free(&sandbox->spec);
    free(sandbox);
}

static void notify_owner(Sandbox *sandbox) {
    if (sandbox->dormant_timer)
        sandbox->host->end_dormancy(sandbox);
    cond_broadcast(&sandbox->changed);
}

int sandbox_perform_unasked(Sandbox *sandbox, SandboxOperation operation, void *argument, Error *err) {
    OperationRun run = {.operation = operation, .argument = argument, .err = err};
    int r = 0;
    if (sandbox->is_unreadable)
        return sandbox_has_failed(sandbox, err);
    TAILQ_INSERT_TAIL(&sandbox->operations, &run, link);
    notify_owner(sandbox);
    while (!run.has_begun && !sandbox->remove_requested && !sandbox->is_unlisted && r == 0)
        r = cond_wait(&sandbox->changed, NEVER);
    if (!run.has_begun)
        TAILQ_REMOVE(&sandbox->operations, &run, link);
    while (run.has_begun && !run.is_done)
        cond_wait_shielded(&sandbox->changed);

    if (run.is_done && run.result != -ECANCELED)
        return run.result;
    return sandbox_await_start(sandbox, err) ?: -ECANCELED; /* that tells a removal from a shutdown */
}

int sandbox_perform(Sandbox *sandbox, SandboxOperation operation, void *argument, Error *err) {
    int r = sandbox_perform_unasked(sandbox, operation, argument, err);
    sandbox->last_active = clock_wall();
    return r;
}

/* The revision tells the next server whether the row or the copy in the folder is the newer. */
int sandbox_store_spec(Sandbox *sandbox, Error *err) {
    _locked_ Lock *held = lock_hold(&sandbox->spec_lock);
    if (sandbox->is_unreadable)
        return sandbox_has_failed(sandbox, err);
    if (sandbox->remove_requested)
        return 0;
    sandbox->spec.revision++;
    notify_owner(sandbox); /* its deadlines may have changed */
    sandbox_note_change(sandbox);

    json_auto_t *spec = spec_to_json(&sandbox->spec);
    if (!sandbox->has_record)
        return store_set_spec(sandbox->host->database, sandbox_id(sandbox), spec, err);
    TRY(store_write_record(&sandbox->folder, spec, spec_outlasts_client(&sandbox->spec), err));
    store_set_spec(sandbox->host->database, sandbox_id(sandbox), spec,
                   NULL); /* the folder's copy is enough */
    return 0;
}

void sandbox_report_vmm_lost(Sandbox *sandbox, const Error *why) {
    if (sandbox->vmm_is_lost)
        return;
    sandbox->vmm_is_lost = true;
    sandbox->reason = *why;
    channel_stop(&sandbox->machine.channel, why->message);
    cond_broadcast(&sandbox->changed);
    cond_broadcast(sandbox->host->changed);
}

int sandbox_await_start(Sandbox *sandbox, Error *err) {
    /* A failed start is reported only once the sandbox has been cleaned up. */
    while (!sandbox->is_unlisted && !sandbox->failed_removals &&
           (sandbox->state == SANDBOX_STARTING || sandbox->remove_requested))
        TRY(cond_wait(&sandbox->changed, NEVER));
    if (sandbox->result < 0)
        return fail(err, sandbox->result, "%s", sandbox->reason.message);
    if (sandbox->remove_requested)
        return fail(err, ERR_NOT_RUNNING, "the sandbox has been removed");
    return sandbox->is_unlisted ? fail(err, ERR_UNAVAILABLE, "the server is stopping; try again in a moment")
                                : 0;
}

int sandbox_has_failed(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    if (sandbox->is_unreadable)
        return fail(err, ERR_NOT_RUNNING, "the sandbox %s has failed: %s", id, sandbox->reason.message);
    return fail(
        err, ERR_NOT_RUNNING,
        "the sandbox has failed: %s; go back to its last checkpoint with `airlock rollback %s`, start it "
        "from its disk with `airlock resume %s --boot`, or remove it with `airlock rm %s`",
        sandbox->reason.message, id, id, id);
}

void sandbox_request_removal(Sandbox *sandbox) {
    sandbox->remove_requested = true;
    notify_owner(sandbox);
}

int sandbox_remove(Sandbox *sandbox, Error *err) {
    sandbox_request_removal(sandbox);
    for (unsigned failures = sandbox->failed_removals;
         !sandbox->is_unlisted && sandbox->failed_removals == failures;)
        TRY(cond_wait(&sandbox->changed, NEVER));
    if (sandbox->state != SANDBOX_REMOVED)
        return fail(err, ERR_UNAVAILABLE, "cannot remove the sandbox yet: %s; the server keeps trying",
                    sandbox->removal_error.message);
    return 0;
}

int sandbox_extend(Sandbox *sandbox, usec_t more, Error *err) {
    if (sandbox->is_unreadable)
        return sandbox_has_failed(sandbox, err);
    return sandbox->spec.expires ? sandbox_set_expiry(sandbox, sandbox->spec.expires + more, err) : 0;
}

int sandbox_set_expiry(Sandbox *sandbox, usec_t wall, Error *err) {
    SandboxSpec *spec = &sandbox->spec;
    spec->expires = MIN(wall, clock_wall() + MAX_TTL);
    return sandbox_store_spec(sandbox, err);
}

void sandbox_lease(Sandbox *sandbox) {
    sandbox->leases++;
    sandbox->lease_deadline = NEVER;
}

void sandbox_end_lease(Sandbox *sandbox) {
    if (--sandbox->leases == 0 && !server_is_stopping(sandbox))
        sandbox_request_removal(sandbox);
}

/* NULL for an empty string, which json_pack() leaves out. */
static const char *optional_text(const char *text) {
    return *text ? text : NULL;
}

json_t *sandbox_describe(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    const Error *reason = sandbox->failed_removals                                 ? &sandbox->removal_error
                          : sandbox->mounts.result < 0 && sandbox_is_live(sandbox) ? &sandbox->mounts.why
                                                                                   : &sandbox->reason;
    json_t *description = json_pack(
        "{ss, ss?, ss, ss*, ss, ss, ss, ss, ss, ss?}", "id", sandbox_id(sandbox), "name", spec->name, "state",
        sandbox_state_name(sandbox->state), "reason", optional_text(reason->message), "tenant", spec->tenant,
        "template", spec->template, "vmm", spec->driver->name, "isolation", spec->driver->isolation,
        "created", spec->created, "expires", spec->expires ? timestamp_of(spec->expires).text : NULL);
    json_object_update_new(
        description,
        json_pack("{ss*, ss*, ss*, sI, sI, sI, sI, ss, sO}", "template_digest",
                  optional_text(spec->template_digest), "parent", optional_text(spec->parent), "workdir",
                  optional_text(spec->workdir), "cpus", (json_int_t)spec->size.cpus, "memory",
                  (json_int_t)spec->size.memory, "disk", (json_int_t)spec->size.disk, "disk_rate",
                  (json_int_t)spec->disk_rate, "user", spec->user, "labels", spec->labels));
    json_object_update_new(description, spec_describe_timers(spec));
    json_object_set(description, "policy", spec->policy->document);
    json_object_set(description, "key_policy", spec->policy->key_policy);
    json_auto_t *answers = json_array();
    FOR_EACH_OF(answer, spec->answers, spec->n_answers)
        json_array_append_new(answers, task_answer_describe(answer));
    if (spec->n_answers > 0)
        json_object_set(description, "standing_answers", answers);
    json_object_set_new(description, "volumes", volume_mounts_to_json(&spec->volumes, false));
    json_object_set_new(description, "workspace", spec_describe_workspace(spec));
    json_object_set_new(description, "browser", json_boolean(browser_is_present(spec)));
    const Transfer *transfer = &sandbox->transfer;
    json_object_set_new(description, "transfer",
                        transfer->total == 0 ? json_null()
                                             : json_pack("{ss, sI, sI}", "direction",
                                                         transfer->is_upload ? "upload" : "download",
                                                         "done_bytes", (json_int_t)transfer->done,
                                                         "total_bytes", (json_int_t)transfer->total));
    return description;
}
