#include "sandbox/sandbox.h"

#include <assert.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "sandbox/fleet.h"
#include "sandbox/run.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"
#include "wire/audit.h"

#define TO(state) (1U << SANDBOX_##state)

static const struct {
    const char *name;
    unsigned next;
} states[] = {
    [SANDBOX_STARTING] = {"starting", TO(RUNNING) | TO(REMOVING)},
    [SANDBOX_RUNNING] = {"running", TO(FAILED) | TO(REMOVING)},
    [SANDBOX_FAILED] = {"failed", TO(REMOVING)},
    [SANDBOX_REMOVING] = {"removing", TO(REMOVED)},
    [SANDBOX_REMOVED] = {"removed", 0},
};

const char *sandbox_state_name(SandboxState state) {
    return states[state].name;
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
    fd_close(&sandbox->audit);
    free(sandbox);
}

void sandbox_announce(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *event = json_pack("{ss, ss?, ss, ss*, ss, sO*}", "sandbox", sandbox_id(sandbox), "name",
                              spec->name, "state", states[sandbox->state].name, "reason",
                              sandbox->reason.message[0] ? sandbox->reason.message : NULL, "tenant",
                              spec->tenant, "key", json_object_get(spec->json, "key"));
    log_record("sandbox", json_incref(event));
    events_add(&sandbox->fleet->events, event);
    cond_broadcast(&sandbox->fleet->changed);
}

int sandbox_record(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err) {
    json_auto_t *owned = fields;
    if (lseek(sandbox->audit, 0, SEEK_END) >= (off_t)AUDIT_MAX_LOG)
        return fail(err, -ERANGE, "the sandbox's audit log is full; carry on in a new sandbox");
    int r = audit_append(sandbox->audit, kind, TAKE(owned));
    return r < 0 ? fail_code(err, r, "cannot write to the sandbox's audit log") : 0;
}

/* The state changes even if it cannot be stored: a full disk must not keep a sandbox from being removed. */
static int enter(Sandbox *sandbox, SandboxState state, Error *err) {
    assert(states[sandbox->state].next & 1U << state);
    const char *reason = sandbox->reason.message[0] ? sandbox->reason.message : NULL;
    sandbox->state = state;
    cond_broadcast(&sandbox->changed);
    sandbox_announce(sandbox);
    if (state != SANDBOX_REMOVING)
        audit_append(sandbox->audit, "lifecycle",
                     json_pack("{ss, ss*}", "state", states[state].name, "reason", reason));
    if (state == SANDBOX_REMOVED)
        audit_chain_catch_up(sandbox->fleet->database, sandbox_id(sandbox), NULL);
    return store_set_state(sandbox->fleet->database, sandbox_id(sandbox), states[state].name, reason, err);
}

static void run(void *argument) {
    Sandbox *sandbox = argument;
    Error why = {"the sandbox was removed before it was ready"};
    int r = sandbox_run(sandbox, &why);
    if (r != -ECANCELED && !sandbox->fleet->stopping) {
        sandbox->result = r;
        sandbox->reason = why;
        sandbox->ended = true;
    }
    cond_broadcast(&sandbox->changed);
}

static usec_t end_of_life(const Sandbox *sandbox) {
    usec_t expires = sandbox->spec.expires, now = clock_wall();
    return expires && sandbox->state != SANDBOX_STARTING ? after(expires - MIN(expires, now)) : NEVER;
}

/* Waits for any change. False once the owner has to let go of the sandbox, one way or the other. */
static bool keep_owning(Sandbox *sandbox) {
    if (sandbox->doomed || sandbox->fleet->stopping)
        return false;
    cond_wait(&sandbox->changed, MIN(sandbox->lease_deadline, end_of_life(sandbox)));

    bool expired = end_of_life(sandbox) <= clock_now();
    if (expired && !sandbox->ended)
        error_format(&sandbox->reason, "its time to live ran out");
    sandbox->doomed |= expired || sandbox->lease_deadline <= clock_now();
    return !sandbox->doomed && !sandbox->fleet->stopping;
}

static void supervise(Sandbox *sandbox) {
    _group_ FiberGroup running = {};
    fiber_spawn(&running, run, sandbox);
    while (!sandbox->ended && keep_owning(sandbox)) {
        if (sandbox->state != SANDBOX_STARTING || !sandbox->is_ready || sandbox->ended)
            continue;
        sandbox->result = enter(sandbox, SANDBOX_RUNNING, &sandbox->reason);
        sandbox->doomed = sandbox->result < 0;
    }
}

static void fail_sandbox(Sandbox *sandbox) {
    Error err;
    channel_stop(&sandbox->machine.channel, sandbox->reason.message);
    if (enter(sandbox, SANDBOX_FAILED, &err) < 0)
        log_line("%s", err.message);
}

static int dismantle(Sandbox *sandbox, bool ever_ran, Error *err) {
    const char *id = sandbox_id(sandbox);
    TRY(jail_dismantle(id, err));
    TRY(store_remove_files(id, err));

    /* If this cannot be stored, the next server removes it again and finds nothing to do. */
    if (ever_ran) {
        enter(sandbox, SANDBOX_REMOVED, NULL);
    } else {
        sandbox->state = SANDBOX_REMOVED;
        sandbox_announce(sandbox);
        audit_log_remove(id);
        store_forget_sandbox(sandbox->fleet->database, id, NULL);
    }
    return 0;
}

/* It stays listed, as "removing", until nothing of it is left. */
static void remove_persistently(Sandbox *sandbox) {
    bool ever_ran = sandbox->state != SANDBOX_STARTING;
    if (sandbox->state != SANDBOX_REMOVING)
        enter(sandbox, SANDBOX_REMOVING, NULL);
    Error why;
    error_format(&why, "the sandbox has been removed%s%s", sandbox->reason.message[0] ? ": " : "",
                 sandbox->reason.message);
    channel_stop(&sandbox->machine.channel, why.message);

    while (dismantle(sandbox, ever_ran, &sandbox->removal_trouble) < 0 && !sandbox->fleet->stopping) {
        log_line("cannot remove sandbox %s yet: %s", sandbox_id(sandbox), sandbox->removal_trouble.message);
        sandbox->failed_removals++;
        cond_broadcast(&sandbox->changed);
        cond_wait(&sandbox->changed, after(MIN(sandbox->failed_removals, 60) * SEC));
    }
}

void sandbox_own(void *argument) {
    _sandbox_ Sandbox *sandbox = argument;
    Error err;
    if (!sandbox->doomed && sandbox->state != SANDBOX_FAILED)
        supervise(sandbox);
    sandbox->doomed |= sandbox->state == SANDBOX_STARTING;

    if (!sandbox->doomed && sandbox->ended)
        fail_sandbox(sandbox);
    if (sandbox->state == SANDBOX_FAILED && jail_dismantle(sandbox_id(sandbox), &err) < 0)
        log_line("%s", err.message);
    while (keep_owning(sandbox)) {
    }

    if (sandbox->doomed)
        remove_persistently(sandbox);
    sandbox->abandoned = true;
    cond_broadcast(&sandbox->audit_grew);
    cond_broadcast(&sandbox->changed);
    fleet_drop(sandbox->fleet, sandbox);
}

int sandbox_await_running(Sandbox *sandbox, Error *err) {
    /* A start that fails is reported once nothing of it is left. */
    while (!sandbox->abandoned && !sandbox->failed_removals &&
           (sandbox->state == SANDBOX_STARTING || sandbox->doomed))
        TRY(cond_wait(&sandbox->changed, NEVER));
    if (sandbox->state == SANDBOX_RUNNING)
        return 0;
    if (sandbox->state == SANDBOX_FAILED)
        return fail(err, -EHOSTDOWN, "the sandbox has failed: %s; remove it with `airlock rm %s`",
                    sandbox->reason.message, sandbox_id(sandbox));
    if (sandbox->result < 0)
        return fail(err, sandbox->result, "%s", sandbox->reason.message);
    return fail(err, -EHOSTDOWN, "the sandbox has been removed");
}

void sandbox_doom(Sandbox *sandbox) {
    sandbox->doomed = true;
    cond_broadcast(&sandbox->changed);
}

int sandbox_remove(Sandbox *sandbox, Error *err) {
    sandbox_doom(sandbox);
    for (unsigned failures = sandbox->failed_removals;
         !sandbox->abandoned && sandbox->failed_removals == failures;)
        TRY(cond_wait(&sandbox->changed, NEVER));
    if (sandbox->state != SANDBOX_REMOVED)
        return fail(err, -ENOTCONN, "cannot remove the sandbox yet: %s; the server keeps trying",
                    sandbox->removal_trouble.message);
    return 0;
}

int sandbox_extend(Sandbox *sandbox, usec_t more, Error *err) {
    SandboxSpec *spec = &sandbox->spec;
    if (!spec->expires)
        return 0;
    spec->expires = MIN(spec->expires + more, clock_wall() + MAX_TTL);
    json_object_set_new(spec->json, "expires", json_integer((json_int_t)spec->expires));
    cond_broadcast(&sandbox->changed);
    return store_set_spec(sandbox->fleet->database, sandbox_id(sandbox), spec->json, err);
}

void sandbox_lease(Sandbox *sandbox) {
    sandbox->leases++;
    sandbox->lease_deadline = NEVER;
}

void sandbox_end_lease(Sandbox *sandbox) {
    if (--sandbox->leases == 0 && !sandbox->fleet->stopping)
        sandbox_doom(sandbox);
}

json_t *sandbox_describe(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *description = json_pack("{ss, ss?, ss, ss*, ss, ss, ss, ss, ss, ss?}", "id", sandbox_id(sandbox),
                                    "name", spec->name, "state", states[sandbox->state].name, "reason",
                                    sandbox->reason.message[0] ? sandbox->reason.message : NULL, "tenant",
                                    spec->tenant, "template", spec->template, "vmm", spec->driver->name,
                                    "isolation", spec->driver->isolation, "created", spec->created, "expires",
                                    spec->expires ? timestamp_of(spec->expires).text : NULL);
    static const char *const as_stored[] = {"cpus", "memory", "disk", "disk_rate", "user", "labels"};
    FOR_EACH(key, as_stored)
        json_object_set(description, *key, json_object_get(spec->json, *key));
    json_object_set(description, "policy", json_object_get(spec_terms(spec), "policy"));
    return description;
}
