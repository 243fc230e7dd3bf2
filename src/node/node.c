#include "node/node.h"

#include <search.h>

#include "base/alloc.h"
#include "base/home.h"
#include "node/admission.h"
#include "node/adoption.h"
#include "node/disk_guard.h"
#include "node/pool.h"
#include "sandbox/host_calls.h"
#include "sandbox/owner.h"
#include "sandbox/terms.h"
#include "store/sandboxes.h"

int node_open(Node *node, const Config *config, const VmmDriver *driver, Error *err) {
    *node = (Node){.config = config, .driver = driver};
    events_init(&node->events);
    TAILQ_INIT(&node->sandboxes);
    TAILQ_INIT(&node->spares);
    TAILQ_INIT(&node->overdue);
    TRY(database_open(HOME_DATABASE, &node->database, err));
    return adoption_load(node, err);
}

int node_adopt(Node *node, Error *err) {
    fiber_spawn(&node->keepers, disk_guard, node); /* first, so that no guest is let run on a full disk */
    TRY(ledger_start(node, err));
    adoption_begin(node);
    fiber_spawn(&node->keepers, pool_keep, node); /* only now, or the adoption would remove its spares */
    return 0;
}

void node_stop(Node *node) {
    node->stopping = true;
    FOR_EACH_SAFE(sandbox, &node->sandboxes, link) {
        /* At once, or the requests that now end would take their commands with them. */
        channel_stop(&sandbox->machine.channel, "the server is stopping");
        if (sandbox->dormancy)
            owner_dismiss(sandbox);
        else
            cond_broadcast(&sandbox->changed);
    }
    cond_broadcast(&node->changed);
}

void node_close(Node *node) {
    node_stop(node);
    fiber_group_wait_below(&node->owners, 1, NEVER);
    fiber_group_stop(&node->overdue_servers);
    fiber_group_stop(&node->keepers);
    ledger_stop(node);
    accounts_free(&node->accounts);
    host_calls_close();
    events_free(&node->events);
    strv_free(&node->unknown);
    database_close(TAKE(node->database));
}

bool node_is_at_rest(const Node *node) {
    return node->n_dormant == node->accounts.host.promised.of[RESOURCE_SANDBOXES];
}

static int compare_ids(const void *a, const void *b) {
    return strcmp(sandbox_id(a), sandbox_id(b));
}

static int compare_names(const void *a, const void *b) {
    const SandboxSpec *one = &((const Sandbox *)a)->spec, *other = &((const Sandbox *)b)->spec;
    return strcmp(one->tenant, other->tenant) ?: strcmp(one->name, other->name);
}

static int compare_field(const Sandbox *a, const Sandbox *b, const char *key) {
    return strcmp(json_text(a->spec.json, key), json_text(b->spec.json, key));
}

/* Each API key has idempotency keys of its own. */
static int compare_idempotency_keys(const void *a, const void *b) {
    return compare_field(a, b, "idempotency_key") ?: compare_field(a, b, "tenant") ?: compare_field(a, b, "key");
}

static int compare_age(const Sandbox *a, const Sandbox *b) {
    return strcmp(a->spec.created, b->spec.created) ?: compare_ids(a, b);
}

static Sandbox *with_id(const Node *node, Str id) {
    Sandbox wanted = {};
    Sandbox **found = STR_COPY(wanted.machine.id, id) ? tfind(&wanted, &node->by_id, compare_ids) : NULL;
    return found ? *found : NULL;
}

static Sandbox *with_name(const Node *node, const char *tenant, const char *name) {
    Sandbox **found =
        tfind(&(Sandbox){.spec = {.tenant = tenant, .name = name}}, &node->by_name, compare_names);
    return found ? *found : NULL;
}

static Sandbox *with_idempotency_key(const Node *node, json_t *spec) {
    Sandbox **found =
        tfind(&(Sandbox){.spec.json = spec}, &node->by_idempotency_key, compare_idempotency_keys);
    return found ? *found : NULL;
}

static void note_idempotency_key(Node *node, Sandbox *sandbox) {
    Sandbox **slot = tsearch(sandbox, &node->by_idempotency_key, compare_idempotency_keys);
    if (!slot)
        abort();
    if ((*slot)->remove_requested)
        *slot = sandbox;
}

void node_add(Node *node, Sandbox *sandbox) {
    Sandbox *older = TAILQ_LAST(&node->sandboxes, Sandboxes);
    while (older && compare_age(older, sandbox) > 0)
        older = TAILQ_PREV(older, Sandboxes, link);
    if (older)
        TAILQ_INSERT_AFTER(&node->sandboxes, older, sandbox, link);
    else
        TAILQ_INSERT_HEAD(&node->sandboxes, sandbox, link);
    if (!tsearch(sandbox, &node->by_id, compare_ids) ||
        (sandbox->spec.name && !tsearch(sandbox, &node->by_name, compare_names)))
        abort();
    if (json_object_get(sandbox->spec.json, "idempotency_key"))
        note_idempotency_key(node, sandbox);

    accounts_update(sandbox_ref(sandbox));
    sandbox->last_active = clock_wall();
    sandbox->next_checkpoint = after(sandbox->spec.checkpoint_every);
}

void node_drop(Node *node, Sandbox *sandbox) {
    TAILQ_REMOVE(&node->sandboxes, sandbox, link);
    accounts_forget(sandbox);
    tdelete(sandbox, &node->by_id, compare_ids);
    if (sandbox->spec.name && with_name(node, sandbox->spec.tenant, sandbox->spec.name) == sandbox)
        tdelete(sandbox, &node->by_name, compare_names);
    if (with_idempotency_key(node, sandbox->spec.json) == sandbox)
        tdelete(sandbox, &node->by_idempotency_key, compare_idempotency_keys);
    cond_broadcast(&node->changed);
    sandbox_unref(sandbox);
}

static Sandbox *lookup(const Node *node, const char *tenant, const char *id_or_name) {
    Sandbox *sandbox = with_id(node, str_from(id_or_name));
    return sandbox && streq(sandbox->spec.tenant, tenant) ? sandbox : with_name(node, tenant, id_or_name);
}

int node_no_such_sandbox(const char *id_or_name, Error *err) {
    return fail(err, -ENOENT, "there is no sandbox \"%.100s\"; `airlock ls` lists them", id_or_name);
}

int node_find(Node *node, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err) {
    Sandbox *sandbox = lookup(node, tenant, id_or_name);
    if (!sandbox)
        return node_no_such_sandbox(id_or_name, err);
    *ret = sandbox_ref(sandbox);
    return 0;
}

Sandbox *node_find_by_id(Node *node, Str id) {
    Sandbox *sandbox = with_id(node, id);
    return sandbox ? sandbox_ref(sandbox) : NULL;
}

static int repeat_create(Sandbox *earlier, const SandboxSpec *spec, Sandbox **ret, Error *err) {
    if (!streq(json_text(earlier->spec.json, "request_digest"), json_text(spec->json, "request_digest")))
        return fail(err, -EEXIST,
                    "that Idempotency-Key came with another request; use a new key for each sandbox");
    *ret = sandbox_ref(earlier);
    return 1;
}

/* Returns 1, with `*ret`, if the sandbox has been made already. The check of the quota may yield before it
 * judges, so it comes first. */
static int admit(Node *node, const SandboxSpec *spec, Sandbox **ret, Error *err) {
    int r = admission_check(node, spec, 1, err);
    if (node->stopping)
        return fail(err, ERR_UNAVAILABLE, "the server is stopping; try again in a moment");
    Sandbox *earlier = with_idempotency_key(node, spec->json);
    if (earlier && !earlier->remove_requested)
        return repeat_create(earlier, spec, ret, err);
    if (spec->name && lookup(node, spec->tenant, spec->name))
        return fail(err, -EEXIST, "there is a sandbox \"%s\" already; choose another name, or remove it",
                    spec->name);
    return r;
}

/* A spare keeps only what it knows of its VMM. */
static void give_spec(Sandbox *spare, SandboxSpec *spec) {
    json_object_set(spec->json, "platform", json_object_get(spare->spec.json, "platform"));
    spec_free(&spare->spec);
    spare->spec = *spec;
    spare->pool = NULL;
    *spec = (SandboxSpec){};
}

static int store_new(Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    TRY(store_add_sandbox(sandbox->node->database, id, sandbox->spec.tenant, sandbox->spec.name,
                          sandbox_state_name(SANDBOX_STARTING), sandbox->spec.json, err));
    TRY(ledger_begin(sandbox, err));
    terms_record(sandbox, NULL, NULL, NULL);
    return 0;
}

/* It is listed before anything yields, so that no other create gets its name or its share of the quota. */
int node_create(Node *node, SandboxSpec *spec, Sandbox **ret, Error *err) {
    if (TRY(admit(node, spec, ret, err)))
        return 0;
    Sandbox *sandbox = pool_take(node, spec);
    if (sandbox)
        give_spec(sandbox, spec);
    else
        sandbox = sandbox_new(node, NULL, spec);
    node_add(node, sandbox);
    sandbox->result = store_new(sandbox, &sandbox->reason);
    sandbox->remove_requested |= sandbox->result < 0;
    sandbox_announce(sandbox);
    owner_start(sandbox);
    *ret = sandbox;
    return 0;
}
