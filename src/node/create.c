#include "node/create.h"

#include "node/admission.h"
#include "node/pool.h"
#include "node/scheduler.h"
#include "node/volumes.h"
#include "sandbox/audit.h"
#include "sandbox/set_policy.h"
#include "store/failure_point.h"
#include "store/sandboxes.h"

#define HANDOVER_TIMEOUT (5 * MINUTE)

/* A volume's writer may be about to end, as that of a `run` that was interrupted is. So it is waited for. */
static int check_after_handover(Node *node, const SandboxSpec *spec, Error *err) {
    for (usec_t deadline = after(HANDOVER_TIMEOUT);;) {
        int r = admission_check(node, spec, 1, err);
        if (node->stopping || clock_now() >= deadline || !node_volume_is_changing_hands(node, spec))
            return r;
        if (cond_wait(&node->changed, deadline) == -ECANCELED)
            return -ECANCELED;
    }
}

int idempotency_key_is_taken(Error *err) {
    return fail(err, -EEXIST,
                "that Idempotency-Key came with another request; use a new key for each sandbox");
}

int sandbox_name_is_taken(const char *name, Error *err) {
    return fail(err, -EEXIST, "there is a sandbox \"%s\" already; choose another name, or remove it", name);
}

static int repeat_create(Sandbox *earlier, const SandboxSpec *spec, Sandbox **ret, Error *err) {
    if (!streq(earlier->spec.request_digest, spec->request_digest))
        return idempotency_key_is_taken(err);
    *ret = sandbox_ref(earlier);
    return 1;
}

/* Returns 1, with `*ret`, if the sandbox has been created already. The admission check comes first because it
 * yields, and the answers of the other checks must still hold when the sandbox is listed. */
static int admit(Node *node, SandboxSpec *spec, Sandbox **ret, Error *err) {
    int r = node->host.fleet ? admission_check(node, spec, 1, err) : check_after_handover(node, spec, err);
    if (node->stopping)
        return fail(err, ERR_UNAVAILABLE, "the server is stopping; try again in a moment");
    if (node->host.fleet) /* whose database decides the rest */
        return r;
    Sandbox *earlier = node_lookup_repeat(node, spec);
    if (earlier && !earlier->remove_requested)
        return repeat_create(earlier, spec, ret, err);
    if (spec->name && node_lookup(node, spec->tenant, spec->name))
        return sandbox_name_is_taken(spec->name, err);
    return r ?: node_admit_volumes(node, spec, err);
}

/* Of its own spec, a spare keeps only the platform that its VMM was started on. */
static void give_spec(Sandbox *spare, SandboxSpec *spec) {
    spec->platform = TAKE(spare->spec.platform);
    spec_free(&spare->spec);
    spare->spec = *spec;
    spare->pool = NULL;
    *spec = (SandboxSpec){};
}

static int store_new(Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    TRY(sandbox->host->fleet ? sandbox->host->fleet->admit(sandbox, err) : 0);
    json_auto_t *spec = spec_to_json(&sandbox->spec);
    TRY(store_add_sandbox(sandbox->node->database, id, sandbox->spec.tenant, sandbox->spec.name,
                          sandbox_state_name(SANDBOX_STARTING), spec, err));
    FAILURE_POINT("create.row_stored");
    TRY(sandbox_audit_begin(sandbox, err));
    sandbox_audit_policy(sandbox, NULL, NULL);
    return 0;
}

/* It is listed before anything yields, so that no other create gets its name or its share of the quota. */
int node_create(Node *node, SandboxSpec *spec, Sandbox **ret, Error *err) {
    if (TRY(admit(node, spec, ret, err)))
        return 0;
    /* In a fleet, the sizes of its volumes are not known yet. */
    Sandbox *sandbox = node->host.fleet && spec->volumes.count > 0 ? NULL : pool_take(node, spec);
    if (sandbox)
        give_spec(sandbox, spec);
    else
        sandbox = node_new_sandbox(node, NULL, spec, SANDBOX_STARTING);
    node_add(node, sandbox);
    sandbox->result = store_new(sandbox, &sandbox->reason);
    sandbox->remove_requested |= sandbox->result < 0;
    node->host.announce(sandbox);
    scheduler_start(sandbox);
    *ret = sandbox;
    return 0;
}
