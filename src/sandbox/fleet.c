#include "sandbox/fleet.h"

#include <search.h>

#include "base/alloc.h"
#include "base/home.h"
#include "sandbox/admission.h"
#include "sandbox/adoption.h"
#include "sandbox/disk_guard.h"
#include "sandbox/owner.h"
#include "sandbox/peers.h"
#include "sandbox/pool.h"
#include "sandbox/terms.h"
#include "store/sandboxes.h"

int fleet_open(Fleet *fleet, const Config *config, const VmmDriver *driver, Error *err) {
    *fleet = (Fleet){.config = config, .driver = driver};
    events_init(&fleet->events);
    TAILQ_INIT(&fleet->sandboxes);
    TAILQ_INIT(&fleet->spares);
    TAILQ_INIT(&fleet->overdue);
    TRY(database_open(HOME_DATABASE, &fleet->database, err));
    return adoption_load(fleet, err);
}

int fleet_adopt(Fleet *fleet, Error *err) {
    fiber_spawn(&fleet->keepers, disk_guard, fleet); /* first, so that no guest is let run on a full disk */
    TRY(ledger_start(fleet, err));
    adoption_begin(fleet);
    fiber_spawn(&fleet->keepers, pool_keep, fleet); /* only now, or the adoption would remove its spares */
    return 0;
}

void fleet_stop(Fleet *fleet) {
    fleet->stopping = true;
    FOR_EACH_SAFE(sandbox, &fleet->sandboxes, link) {
        /* At once, or the requests that now end would take their commands with them. */
        channel_stop(&sandbox->machine.channel, "the server is stopping");
        if (sandbox->dormancy)
            owner_dismiss(sandbox);
        else
            cond_broadcast(&sandbox->changed);
    }
    cond_broadcast(&fleet->changed);
}

void fleet_close(Fleet *fleet) {
    fleet_stop(fleet);
    fiber_group_wait_below(&fleet->owners, 1, NEVER);
    fiber_group_stop(&fleet->overdue_servers);
    fiber_group_stop(&fleet->keepers);
    ledger_stop(fleet);
    accounts_free(&fleet->accounts);
    peers_close();
    events_free(&fleet->events);
    strv_free(&fleet->unknown);
    database_close(TAKE(fleet->database));
}

bool fleet_is_at_rest(const Fleet *fleet) {
    return fleet->n_dormant == fleet->accounts.host.promised.of[RESOURCE_SANDBOXES];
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

static Sandbox *with_id(const Fleet *fleet, Str id) {
    Sandbox wanted = {};
    Sandbox **found = STR_COPY(wanted.machine.id, id) ? tfind(&wanted, &fleet->by_id, compare_ids) : NULL;
    return found ? *found : NULL;
}

static Sandbox *with_name(const Fleet *fleet, const char *tenant, const char *name) {
    Sandbox **found =
        tfind(&(Sandbox){.spec = {.tenant = tenant, .name = name}}, &fleet->by_name, compare_names);
    return found ? *found : NULL;
}

static Sandbox *with_idempotency_key(const Fleet *fleet, json_t *spec) {
    Sandbox **found =
        tfind(&(Sandbox){.spec.json = spec}, &fleet->by_idempotency_key, compare_idempotency_keys);
    return found ? *found : NULL;
}

static void note_idempotency_key(Fleet *fleet, Sandbox *sandbox) {
    Sandbox **slot = tsearch(sandbox, &fleet->by_idempotency_key, compare_idempotency_keys);
    if (!slot)
        abort();
    if ((*slot)->doomed)
        *slot = sandbox;
}

void fleet_add(Fleet *fleet, Sandbox *sandbox) {
    Sandbox *older = TAILQ_LAST(&fleet->sandboxes, Sandboxes);
    while (older && compare_age(older, sandbox) > 0)
        older = TAILQ_PREV(older, Sandboxes, link);
    if (older)
        TAILQ_INSERT_AFTER(&fleet->sandboxes, older, sandbox, link);
    else
        TAILQ_INSERT_HEAD(&fleet->sandboxes, sandbox, link);
    if (!tsearch(sandbox, &fleet->by_id, compare_ids) ||
        (sandbox->spec.name && !tsearch(sandbox, &fleet->by_name, compare_names)))
        abort();
    if (json_object_get(sandbox->spec.json, "idempotency_key"))
        note_idempotency_key(fleet, sandbox);

    accounts_update(sandbox_ref(sandbox));
    sandbox->last_active = clock_wall();
    sandbox->next_checkpoint = after(sandbox->spec.checkpoint_every);
}

void fleet_drop(Fleet *fleet, Sandbox *sandbox) {
    TAILQ_REMOVE(&fleet->sandboxes, sandbox, link);
    accounts_forget(sandbox);
    tdelete(sandbox, &fleet->by_id, compare_ids);
    if (sandbox->spec.name && with_name(fleet, sandbox->spec.tenant, sandbox->spec.name) == sandbox)
        tdelete(sandbox, &fleet->by_name, compare_names);
    if (with_idempotency_key(fleet, sandbox->spec.json) == sandbox)
        tdelete(sandbox, &fleet->by_idempotency_key, compare_idempotency_keys);
    cond_broadcast(&fleet->changed);
    sandbox_unref(sandbox);
}

static Sandbox *lookup(const Fleet *fleet, const char *tenant, const char *id_or_name) {
    Sandbox *sandbox = with_id(fleet, str_from(id_or_name));
    return sandbox && streq(sandbox->spec.tenant, tenant) ? sandbox : with_name(fleet, tenant, id_or_name);
}

int fleet_no_such_sandbox(const char *id_or_name, Error *err) {
    return fail(err, -ENOENT, "there is no sandbox \"%.100s\"; `airlock ls` lists them", id_or_name);
}

int fleet_find(Fleet *fleet, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err) {
    Sandbox *sandbox = lookup(fleet, tenant, id_or_name);
    if (!sandbox)
        return fleet_no_such_sandbox(id_or_name, err);
    *ret = sandbox_ref(sandbox);
    return 0;
}

Sandbox *fleet_find_by_id(Fleet *fleet, Str id) {
    Sandbox *sandbox = with_id(fleet, id);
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
static int admit(Fleet *fleet, const SandboxSpec *spec, Sandbox **ret, Error *err) {
    int r = admission_check(fleet, spec, 1, err);
    if (fleet->stopping)
        return fail(err, ERR_UNAVAILABLE, "the server is stopping; try again in a moment");
    Sandbox *earlier = with_idempotency_key(fleet, spec->json);
    if (earlier && !earlier->doomed)
        return repeat_create(earlier, spec, ret, err);
    if (spec->name && lookup(fleet, spec->tenant, spec->name))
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
    TRY(store_add_sandbox(sandbox->fleet->database, id, sandbox->spec.tenant, sandbox->spec.name,
                          sandbox_state_name(SANDBOX_STARTING), sandbox->spec.json, err));
    TRY(ledger_begin(sandbox, err));
    terms_record(sandbox, NULL, NULL, NULL);
    return 0;
}

/* It is listed before anything yields, so that no other create gets its name or its share of the quota. */
int fleet_create(Fleet *fleet, SandboxSpec *spec, Sandbox **ret, Error *err) {
    if (TRY(admit(fleet, spec, ret, err)))
        return 0;
    Sandbox *sandbox = pool_take(fleet, spec);
    if (sandbox)
        give_spec(sandbox, spec);
    else
        sandbox = sandbox_new(fleet, NULL, spec);
    fleet_add(fleet, sandbox);
    sandbox->result = store_new(sandbox, &sandbox->reason);
    sandbox->doomed |= sandbox->result < 0;
    sandbox_announce(sandbox);
    owner_start(sandbox);
    *ret = sandbox;
    return 0;
}
