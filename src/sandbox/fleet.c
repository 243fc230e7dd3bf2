#include "sandbox/fleet.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "sandbox/admission.h"
#include "sandbox/ledger.h"
#include "sandbox/owner.h"
#include "sandbox/peers.h"
#include "sandbox/pool.h"
#include "sandbox/terms.h"
#include "store/sandboxes.h"

/* How long a leased sandbox waits for its client after the server has restarted. */
#define LEASE_GRACE (1 * MINUTE)

int fleet_open(Fleet *fleet, const Config *config, const VmmDriver *driver, Error *err) {
    *fleet = (Fleet){.config = config, .driver = driver};
    events_init(&fleet->events);
    TAILQ_INIT(&fleet->sandboxes);
    TAILQ_INIT(&fleet->spares);
    return database_open(HOME_DATABASE, &fleet->database, err);
}

static int compare_age(const Sandbox *a, const Sandbox *b) {
    return strcmp(a->spec.created, b->spec.created) ?: strcmp(sandbox_id(a), sandbox_id(b));
}

static void give_owner(Sandbox *sandbox) {
    Fleet *fleet = sandbox->fleet;
    Sandbox *older = TAILQ_LAST(&fleet->sandboxes, Sandboxes);
    while (older && compare_age(older, sandbox) > 0)
        older = TAILQ_PREV(older, Sandboxes, link);
    if (older)
        TAILQ_INSERT_AFTER(&fleet->sandboxes, older, sandbox, link);
    else
        TAILQ_INSERT_HEAD(&fleet->sandboxes, sandbox, link);

    accounts_update(sandbox);
    sandbox->last_active = clock_wall();
    sandbox->next_checkpoint = after(sandbox->spec.checkpoint_every);
    fiber_spawn(&fleet->owners, sandbox_own, sandbox_ref(sandbox));
}

void fleet_drop(Fleet *fleet, Sandbox *sandbox) {
    TAILQ_REMOVE(&fleet->sandboxes, sandbox, link);
    accounts_forget(sandbox);
    cond_broadcast(&fleet->changed);
}

static int adopt_one(Fleet *fleet, const json_t *row, Error *err) {
    SandboxSpec spec;
    TRY(spec_from_json(json_object_get(row, "spec"), &spec, err));
    _sandbox_ Sandbox *sandbox = sandbox_new(fleet, json_text(row, "id"), &spec);
    while (sandbox->state < SANDBOX_REMOVING &&
           !streq(sandbox_state_name(sandbox->state), json_text(row, "state")))
        sandbox->state++;
    sandbox->doomed = sandbox->state == SANDBOX_STARTING || sandbox->state == SANDBOX_REMOVING;
    sandbox->has_jail = sandbox->is_frozen = true;
    sandbox->lease_deadline = sandbox->spec.leased ? after(LEASE_GRACE) : NEVER;
    error_format(&sandbox->reason, "%s", json_text(row, "reason"));
    give_owner(sandbox);
    return 0;
}

static bool is_listed(const json_t *rows, const char *id) {
    size_t i;
    const json_t *row;
    json_array_foreach(rows, i, row)
        if (streq(json_text(row, "id"), id))
            return true;
    return false;
}

/* Templates that were being booted, and whatever a power cut kept from being recorded. */
static int sweep(const json_t *rows, Error *err) {
    _message_ Message jails = {};
    _strv_ Strv ids = {};
    list_folder(AT_FDCWD, HOME_SANDBOXES, &ids);
    TRY(launcher_call("jail.list", &(Message){}, &jails, err));
    TRY(json_to_strv(json_object_get(jails.body, "ids"), "ids", SIZE_MAX, &ids, err));
    for (size_t i = 0; i < ids.count; i++) {
        if (is_listed(rows, ids.items[i]))
            continue;
        TRY(jail_dismantle(ids.items[i], err));
        Folder folder = sandbox_folder(ids.items[i]);
        TRY(folder_remove(&folder, err));
    }
    return 0;
}

int fleet_adopt(Fleet *fleet, Error *err) {
    json_auto_t *rows = NULL;
    folder_remove(&(Folder){HOME_DRAFTS}, NULL);
    TRY(store_list_sandboxes(fleet->database, &rows, err));
    size_t i;
    const json_t *row;
    json_array_foreach(rows, i, row)
        TRY(adopt_one(fleet, row, err));
    TRY(ledger_start(fleet, err));
    if (sweep(rows, err) < 0)
        log_line("cannot clear away what an earlier server left: %s", err->message);
    fiber_spawn(&fleet->keepers, pool_keep, fleet); /* only now, or the sweep would take its spares */
    return 0;
}

void fleet_stop(Fleet *fleet) {
    Sandbox *sandbox;
    fleet->stopping = true;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link) {
        /* At once, or the requests that now end would take their commands with them. */
        channel_stop(&sandbox->machine.channel, "the server is stopping");
        cond_broadcast(&sandbox->changed);
    }
    cond_broadcast(&fleet->changed);
}

void fleet_close(Fleet *fleet) {
    fleet_stop(fleet);
    fiber_group_wait_below(&fleet->owners, 1, NEVER);
    fiber_group_stop(&fleet->keepers);
    ledger_stop(fleet);
    accounts_free(&fleet->accounts);
    peers_close();
    events_free(&fleet->events);
    database_close(TAKE(fleet->database));
}

static Sandbox *lookup(Fleet *fleet, const char *tenant, const char *id_or_name) {
    Sandbox *sandbox, *named = NULL;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link) {
        if (!streq(sandbox->spec.tenant, tenant))
            continue;
        if (streq(sandbox_id(sandbox), id_or_name))
            return sandbox;
        if (sandbox->spec.name && streq(sandbox->spec.name, id_or_name))
            named = sandbox;
    }
    return named;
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
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        if (str_equal(str_from(sandbox_id(sandbox)), id))
            return sandbox_ref(sandbox);
    return NULL;
}

/* Admission yields, so the other checks come after it. */
static int admit(Fleet *fleet, const SandboxSpec *spec, Error *err) {
    int r = admission_check(fleet, spec, 1, err);
    if (fleet->stopping)
        return fail(err, -ENOTCONN, "the server is stopping; try again in a moment");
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
    *spec = (SandboxSpec){};
}

int fleet_create(Fleet *fleet, SandboxSpec *spec, Sandbox **ret, Error *err) {
    TRY(admit(fleet, spec, err));
    Sandbox *sandbox = pool_take(fleet, spec);
    if (sandbox)
        give_spec(sandbox, spec);
    else
        sandbox = sandbox_new(fleet, NULL, spec);
    const char *id = sandbox_id(sandbox);
    int r = store_add_sandbox(fleet->database, id, sandbox->spec.tenant, sandbox->spec.name,
                              sandbox_state_name(SANDBOX_STARTING), sandbox->spec.json, err);
    if (r < 0) {
        (sandbox->pool ? pool_abandon : sandbox_unref)(sandbox);
        return r;
    }
    sandbox->pool = NULL;
    sandbox->result = ledger_begin(sandbox, &sandbox->reason);
    sandbox->doomed = sandbox->result < 0;
    terms_record(sandbox, NULL, NULL, NULL);
    sandbox_announce(sandbox);
    give_owner(sandbox);
    *ret = sandbox;
    return 0;
}
