#include "sandbox/sandbox.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/log.h"
#include "node/node.h"
#include "sandbox/browser.h"
#include "sandbox/owner.h"
#include "sandbox/timeout.h"
#include "store/sandboxes.h"

#define TO(state) (1U << SANDBOX_##state)

static const struct {
    const char *name;
    unsigned next;
} states[] = {
    [SANDBOX_STARTING] = {"starting", TO(RUNNING) | TO(REMOVING)},
    [SANDBOX_RUNNING] = {"running", TO(PAUSED) | TO(SUSPENDED) | TO(FAILED) | TO(REMOVING)},
    [SANDBOX_PAUSED] = {"paused", TO(RUNNING) | TO(SUSPENDED) | TO(FAILED) | TO(REMOVING)},
    [SANDBOX_SUSPENDED] = {"suspended", TO(RUNNING) | TO(FAILED) | TO(REMOVING)},
    [SANDBOX_FAILED] = {"failed", TO(RUNNING) | TO(SUSPENDED) | TO(REMOVING)},
    [SANDBOX_REMOVING] = {"removing", TO(REMOVED)},
    [SANDBOX_REMOVED] = {"removed", 0},
};

const char *sandbox_state_name(SandboxState state) {
    return states[state].name;
}

int sandbox_state_parse(const char *name) {
    FOR_EACH(state, states)
        if (streq(state->name, name))
            return (int)(state - states);
    return -EINVAL;
}

Sandbox *sandbox_new(Node *node, const char *id, SandboxSpec *spec) {
    Sandbox *sandbox = NEW(Sandbox);
    *sandbox = (Sandbox){.node = node, .spec = *spec, .lease_deadline = NEVER, .references = 1};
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

void sandbox_announce(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *event = json_pack("{ss, ss?, ss, ss*, ss, sO*}", "sandbox", sandbox_id(sandbox), "name",
                              spec->name, "state", states[sandbox->state].name, "reason",
                              sandbox->reason.message[0] ? sandbox->reason.message : NULL, "tenant",
                              spec->tenant, "key", json_object_get(spec->json, "key"));
    log_record("sandbox", json_incref(event));
    events_add(&sandbox->node->events, event);
    cond_broadcast(&sandbox->node->changed);
}

int sandbox_enter(Sandbox *sandbox, SandboxState state, Error *err) {
    return sandbox_enter_because(sandbox, state, "", err);
}

int sandbox_enter_because(Sandbox *sandbox, SandboxState state, const char *why, Error *err) {
    assert(states[sandbox->state].next & 1U << state);
    if (state == SANDBOX_RUNNING && !sandbox_is_live(sandbox) && sandbox_has_timeout(sandbox))
        sandbox_set_expiry(sandbox, clock_wall() + TIMEOUT_ON_WAKING, NULL);
    if (state < SANDBOX_FAILED && !sandbox->ended && !sandbox->remove_requested)
        error_format(&sandbox->reason, "%s", why);
    const char *reason = sandbox->reason.message[0] ? sandbox->reason.message : NULL;
    sandbox->state = state;
    accounts_update(sandbox);
    cond_broadcast(&sandbox->changed);
    sandbox_announce(sandbox);
    if (state != SANDBOX_REMOVING)
        ledger_record_state(sandbox, states[state].name, reason);
    if (state == SANDBOX_REMOVED)
        TRY(ledger_close(sandbox, err));
    return store_set_state(sandbox->node->database, sandbox_id(sandbox), states[state].name, reason, err);
}

/* The revision tells the next server whether the row or the folder's record is the newer. */
int sandbox_store_spec(Sandbox *sandbox, Error *err) {
    _locked_ Lock *turn = lock_hold_shared(&sandbox->storing, 1);
    json_t *spec = sandbox->spec.json;
    if (sandbox->is_unreadable)
        return sandbox_has_failed(sandbox, err);
    if (sandbox->remove_requested)
        return 0;
    json_object_set_new(spec, "revision", json_integer(spec_revision(spec) + 1));
    owner_notify(sandbox);
    if (!sandbox->has_record)
        return store_set_spec(sandbox->node->database, sandbox_id(sandbox), spec, err);
    TRY(store_write_record(&sandbox->folder, spec, spec_outlasts_client(&sandbox->spec), err));
    store_set_spec(sandbox->node->database, sandbox_id(sandbox), spec, NULL); /* the record is enough */
    return 0;
}

void sandbox_end(Sandbox *sandbox, const Error *why) {
    if (sandbox->ended)
        return;
    sandbox->ended = true;
    sandbox->reason = *why;
    channel_stop(&sandbox->machine.channel, why->message);
    cond_broadcast(&sandbox->changed);
    cond_broadcast(&sandbox->node->changed);
}

int sandbox_await_start(Sandbox *sandbox, Error *err) {
    /* A start that fails is reported once nothing of it is left. */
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
    owner_notify(sandbox);
}

int sandbox_remove(Sandbox *sandbox, Error *err) {
    sandbox_request_removal(sandbox);
    for (unsigned failures = sandbox->failed_removals;
         !sandbox->is_unlisted && sandbox->failed_removals == failures;)
        TRY(cond_wait(&sandbox->changed, NEVER));
    if (sandbox->state != SANDBOX_REMOVED)
        return fail(err, ERR_UNAVAILABLE, "cannot remove the sandbox yet: %s; the server keeps trying",
                    sandbox->removal_trouble.message);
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
    json_object_set_new(spec->json, "expires", json_integer((json_int_t)spec->expires));
    return sandbox_store_spec(sandbox, err);
}

void sandbox_lease(Sandbox *sandbox) {
    sandbox->leases++;
    sandbox->lease_deadline = NEVER;
}

void sandbox_end_lease(Sandbox *sandbox) {
    if (--sandbox->leases == 0 && !sandbox->node->stopping)
        sandbox_request_removal(sandbox);
}

json_t *sandbox_describe(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *description = json_pack("{ss, ss?, ss, ss*, ss, ss, ss, ss, ss, ss?}", "id", sandbox_id(sandbox),
                                    "name", spec->name, "state", states[sandbox->state].name, "reason",
                                    sandbox->reason.message[0] ? sandbox->reason.message : NULL, "tenant",
                                    spec->tenant, "template", spec->template, "vmm", spec->driver->name,
                                    "isolation", spec->driver->isolation, "created", spec->created, "expires",
                                    spec->expires ? timestamp_of(spec->expires).text : NULL);
    static const char *const as_stored[] = {"template_digest",  "parent",         "workdir",   "cpus",
                                            "memory",           "disk",           "disk_rate", "user",
                                            "labels",           "idle_pause",     "idle",      "idle_remove",
                                            "checkpoint_every", "checkpoint_keep"};
    FOR_EACH(key, as_stored)
        json_object_set(description, *key, json_object_get(spec->json, *key));
    json_object_set(description, "policy", json_object_get(spec_terms(spec), "policy"));
    json_object_set_new(description, "browser", json_boolean(browser_is_present(spec)));
    return description;
}
