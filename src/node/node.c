#include "node/node.h"

#include "base/log.h"
#include "node/admission.h"
#include "node/adoption.h"
#include "node/disk_guard.h"
#include "node/pool.h"
#include "node/scheduler.h"
#include "node/volumes.h"
#include "sandbox/host_calls.h"
#include "secret/secret.h"
#include "store/collector.h"
#include "store/objects.h"

/* A sandbox whose spec is lost may use any secret. */
static bool is_in_use(Node *node, const char *tenant, const char *secret) {
    const Account *account = account_of(&node->accounts, tenant);
    return json_object_get(account->secret_users, secret) || account->sandboxes.unreadable > 0 ||
           node->unknown.count > 0;
}

static int remove_secret(void *argument) {
    const char *const *id = argument;
    return vault_ask("secret.remove", id[0], id[1], NULL, NULL, &(Error){});
}

void node_release_secrets(Node *node, const char *tenant, const Strv *names) {
    FOR_EACH_OF(name, names->items, names->count)
        if (secret_is_temporary(*name) && !is_in_use(node, tenant, *name))
            fiber_shielded(remove_secret, (const char *[]){tenant, *name});
}

static void release_secrets(const Sandbox *sandbox, const Strv *names) {
    if (!sandbox->host->fleet) /* only its database knows whether another node uses them */
        node_release_secrets(sandbox->node, sandbox->spec.tenant, names);
}

static void recount(Sandbox *sandbox) {
    accounts_update(&sandbox->node->accounts, sandbox);
    sandbox_note_change(sandbox);
}

static json_t *event_of(const Sandbox *sandbox, const char *reason) {
    const SandboxSpec *spec = &sandbox->spec;
    return json_pack("{ss, ss?, ss, ss*, ss, ss*}", "sandbox", sandbox_id(sandbox), "name", spec->name,
                     "state", sandbox_state_name(sandbox->state), "reason", reason, "tenant", spec->tenant,
                     "key", *spec->key ? spec->key : NULL);
}

static void announce_approval(const Sandbox *sandbox, json_t *approval) {
    json_t *event = event_of(sandbox, NULL);
    json_object_set(event, "approval", approval);
    events_add(&sandbox->node->events, event);
    if (sandbox->host->fleet)
        sandbox->host->fleet->note_approval(sandbox, approval);
}

static void announce(const Sandbox *sandbox) {
    json_t *event = event_of(sandbox, sandbox->reason.message[0] ? sandbox->reason.message : NULL);
    log_record("sandbox", json_incref(event));
    events_add(&sandbox->node->events, event);
    if (sandbox->host->fleet)
        sandbox->host->fleet->note_state(sandbox);
    cond_broadcast(&sandbox->node->changed);
}

static int admit_wake(Sandbox *sandbox, Error *err) {
    const FleetHooks *fleet = sandbox->host->fleet;
    return admission_to_wake(sandbox, err) ?: fleet ? fleet->admit_wake(sandbox, err) : 0;
}

static int admit_save(const Sandbox *sandbox, Error *err) {
    if (sandbox->host->fleet)
        return sandbox->host->fleet->admit_save(sandbox, err);
    return admission_to_store(sandbox->node, sandbox->spec.tenant, err);
}

static bool is_over_disk_quota(const Sandbox *sandbox) {
    return admission_disk_left(sandbox->node, sandbox->spec.tenant) == 0;
}

static SandboxHost host_for_sandboxes(Node *node) {
    return (SandboxHost){
        .config = node->config,
        .database = node->database,
        .driver = node->driver,
        .is_stopping = &node->stopping,
        .disk_is_full = &node->disk_is_full,
        .lease_has_ended = &node->lease_has_ended,
        .changed = &node->changed,
        .approvals = &node->approvals,
        .end_dormancy = scheduler_wake,
        .recount = recount,
        .announce = announce,
        .announce_approval = announce_approval,
        .admit_wake = admit_wake,
        .admit_save = admit_save,
        .is_over_disk_quota = is_over_disk_quota,
        .release_secrets = release_secrets,
        .seal_log_soon = audit_sealer_queue,
        .seal_log = audit_sealer_finish,
        .discard_log = audit_sealer_discard,
    };
}

int node_open(Node *node, const Config *config, const VmmDriver *driver, Error *err) {
    *node = (Node){.config = config, .driver = driver};
    events_init(&node->events);
    TAILQ_INIT(&node->sandboxes);
    TAILQ_INIT(&node->spares);
    TAILQ_INIT(&node->overdue);
    TRY(objects_open(config, err));
    TRY(database_open(DATABASE_PATH, &node->database, err));
    node->host = host_for_sandboxes(node);
    node_count_volumes(node);
    return adoption_load(node, err);
}

int node_adopt(Node *node, Error *err) {
    fiber_spawn(&node->background, disk_guard, node); /* first, so that no guest is let run on a full disk */
    TRY(audit_sealer_start(node, err));
    adoption_begin(node);
    fiber_spawn(&node->background, collector_run, (void *)node->config);
    fiber_spawn(&node->background, pool_keep, node); /* only now, or the adoption would remove its spares */
    return 0;
}

void node_stop(Node *node) {
    node->stopping = true;
    FOR_EACH_SAFE(sandbox, &node->sandboxes, link) {
        /* First, or each request that is now cancelled would tell the guest to kill its command. */
        channel_stop(&sandbox->machine.channel, "the server is stopping");
        if (sandbox->dormant_timer)
            scheduler_dismiss(sandbox);
        else
            cond_broadcast(&sandbox->changed);
    }
    cond_broadcast(&node->changed);
}

void node_close(Node *node) {
    node_stop(node);
    fiber_group_wait_below(&node->owners, 1, NEVER);
    fiber_group_stop(&node->overdue_workers);
    fiber_group_stop(&node->background);
    audit_sealer_stop(node);
    accounts_free(&node->accounts);
    host_calls_close();
    objects_close();
    events_free(&node->events);
    strv_free(&node->unknown);
    database_close(TAKE(node->database));
}

bool node_is_at_rest(const Node *node) {
    return node->n_dormant == node->accounts.host.promised.of[RESOURCE_SANDBOXES];
}
