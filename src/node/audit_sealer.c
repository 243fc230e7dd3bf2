#include "node/audit_sealer.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "node/admission.h"
#include "protocol/audit_record.h"
#include "sandbox/audit.h"
#include "sandbox/gateway_link.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/audit_retention.h"

#define BATCH_TIME (50 * MSEC)
#define SEAL_TIME (500 * MSEC) /* longer, as each seal is a flush */
#define POLL_TIME (1 * SEC)    /* where the kernel has no watch to spare */
#define MEASURE_TIME (10 * SEC)
#define RETRY_TIME (1 * MINUTE)

static void queue_for_sealing(AuditSealer *sealer, const char *id) {
    if (!sealer->unsealed)
        sealer->unsealed = json_object();
    json_object_set_new(sealer->unsealed, id, json_null());
    cond_broadcast(&sealer->changed);
}

static void wake_followers(Sandbox *sandbox) {
    sandbox->node->audit_sealer.n_appends++;
    cond_broadcast(&sandbox->audit_grew);
}

void audit_sealer_queue(const Sandbox *sandbox) {
    queue_for_sealing(&sandbox->node->audit_sealer, sandbox_id(sandbox));
    if (sandbox->host->fleet)
        sandbox->host->fleet->note_records(sandbox);
}

static void note_growth(Sandbox *sandbox) {
    audit_sealer_queue(sandbox);
    wake_followers(sandbox);
}

/* For when it is not known which gateways have written. */
static void note_growth_of_all(Node *node) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (sandbox->has_jail)
            note_growth(sandbox);
}

static void read_changes(Node *node, int watch) {
    _Alignas(struct inotify_event) char bytes[64 * KIB];
    ssize_t n = read(watch, bytes, sizeof(bytes));
    for (const char *at = bytes; at < bytes + MAX(n, 0);) {
        const struct inotify_event *event = (const struct inotify_event *)at;
        _sandbox_ Sandbox *sandbox = event->len ? node_find_by_id(node, str_from(event->name)) : NULL;
        if (sandbox)
            note_growth(sandbox);
        else if (event->mask & IN_Q_OVERFLOW)
            note_growth_of_all(node);
        at += sizeof(*event) + event->len;
    }
}

static void watch_logs(void *node) {
    _close_ int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (audit_watch_all(watch) < 0) {
        while (fiber_sleep(POLL_TIME) == 0)
            note_growth_of_all(node);
        return;
    }
    while (fd_wait(watch, POLLIN, NEVER) == 0 && fiber_sleep(BATCH_TIME) == 0)
        read_changes(node, watch);
}

/* Returns whether it needs another look even if nothing more is written. */
static bool rotate_if_full(Sandbox *sandbox) {
    const char *id = sandbox_id(sandbox);
    uint64_t length = audit_newest_length(id);
    if (length >= AUDIT_SEGMENT_SIZE)
        admission_measure(sandbox->node, sandbox->spec.tenant, MEASURE_TIME);
    if (sandbox->state == SANDBOX_REMOVED)
        return false;
    if (!audit_segment_has_next(id) && !sandbox_audit_needs_segment(sandbox))
        return sandbox->has_jail && length >= AUDIT_MAX_SEGMENT;

    if (sandbox->has_jail) {
        gateway_link_renew_log(&sandbox->gateway);
        return true;
    }
    _close_ int next = audit_segment_open_next(id);
    if (next >= 0)
        sandbox_audit_advance(sandbox, NULL);
    return false;
}

static int seal_step(Node *node, const char *tenant, const char *id, Error *err) {
    return audit_chain_extend(node->database, id, &account_of(&node->accounts, tenant)->logs, err);
}

/* Returns whether more is waiting to be sealed. */
static bool seal_one(Node *node, const char *id) {
    AuditSealer *sealer = &node->audit_sealer;
    _sandbox_ Sandbox *sandbox = node_find_by_id(node, str_from(id));
    if (!sandbox || sandbox->state == SANDBOX_REMOVED)
        return false;

    Error err = {};
    wake_followers(sandbox);
    sealer->sealing = id;
    int r = seal_step(node, sandbox->spec.tenant, id, &err);
    if (rotate_if_full(sandbox) || r != 0)
        queue_for_sealing(sealer, id);
    sealer->sealing = NULL;
    cond_broadcast(&sealer->changed);

    if (r < 0 && r != -ECANCELED && !sealer->has_logged_error)
        log_line("cannot seal an audit log for now: %s", err.message);
    sealer->has_logged_error |= r < 0;
    return r > 0;
}

/* Each log gets one step of a round, so that no sandbox can keep another's records unsealed. */
static int seal_rounds(Node *node) {
    AuditSealer *sealer = &node->audit_sealer;
    for (bool has_more = false;;) {
        while (!sealer->unsealed) {
            sealer->has_logged_error = false;
            TRY(cond_wait(&sealer->changed, NEVER));
        }
        TRY(fiber_sleep(has_more ? 0 : SEAL_TIME));

        json_auto_t *round = TAKE(sealer->unsealed);
        const char *id;
        json_t *unused;
        has_more = false;
        json_object_foreach(round, id, unused) {
            TRY(fiber_maybe_yield());
            has_more |= seal_one(node, id);
        }
    }
}

static void seal_logs(void *argument) {
    Node *node = argument;
    _strv_ Strv ids = {};
    audit_chain_list_unsealed(node->database, &ids, NULL);
    for (size_t i = 0; i < ids.count; i++)
        queue_for_sealing(&node->audit_sealer, ids.items[i]);
    seal_rounds(node);
}

int audit_sealer_seal(Node *node, const char *tenant, const char *id, Error *err) {
    while (TRY(seal_step(node, tenant, id, err)))
        TRY(fiber_maybe_yield());
    return 0;
}

int audit_sealer_finish(const Sandbox *sandbox, Error *err) {
    return audit_sealer_seal(sandbox->node, sandbox->spec.tenant, sandbox_id(sandbox), err);
}

static void refund(void *node, const char *tenant, uint64_t size) {
    Account *account = account_of(&((Node *)node)->accounts, tenant);
    account->logs -= MIN(size, account->logs);
}

void audit_sealer_discard(const Sandbox *sandbox) {
    Node *node = sandbox->node;
    uint64_t size = 0;
    Error err;
    while (node->audit_sealer.sealing && streq(node->audit_sealer.sealing, sandbox_id(sandbox)))
        cond_wait_shielded(&node->audit_sealer.changed);
    if (audit_discard(node->database, sandbox_id(sandbox), &size, &err) < 0)
        log_line("%s", err.message);
    refund(node, sandbox->spec.tenant, size);
}

static usec_t expire_logs(void *context, usec_t now) {
    Node *node = context;
    const AuditRetention retention = {node->config->audit_retention, refund, node};
    Error err = {};
    usec_t wait = RETRY_TIME;
    int r = audit_expire(node->database, &retention, &wait, &err);
    if (r < 0 && r != -ECANCELED)
        log_line("cannot delete old audit logs: %s", err.message);
    return now + (r < 0 ? RETRY_TIME : wait);
}

int audit_sealer_start(Node *node, Error *err) {
    AuditSealer *sealer = &node->audit_sealer;
    json_auto_t *sizes = NULL;
    TRY(audit_sizes(node->database, false, &sizes, err));
    size_t i;
    const json_t *row;
    json_array_foreach(sizes, i, row)
        account_of(&node->accounts, json_text(row, "tenant"))->logs =
            (uint64_t)json_integer_value(json_object_get(row, "bytes"));

    /* The watch comes first, so that nothing is written between the search for unsealed logs and it. */
    fiber_spawn(&sealer->fibers, watch_logs, node);
    fiber_spawn(&sealer->fibers, seal_logs, node);
    if (node->config->audit_retention != NEVER)
        expiry_timer_start(&sealer->retention, &sealer->fibers, expire_logs, node);
    return 0;
}

void audit_sealer_stop(Node *node) {
    fiber_group_stop(&node->audit_sealer.fibers);
    json_decref(TAKE(node->audit_sealer.unsealed));
}
