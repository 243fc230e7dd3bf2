#include "node/audit_sealer.h"

#include <inttypes.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "node/admission.h"
#include "node/node.h"
#include "protocol/audit_record.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/audit_retention.h"

#define BATCH_TIME (50 * MSEC)
#define SEAL_TIME (500 * MSEC) /* longer, as each seal is a flush */
#define POLL_TIME (1 * SEC)    /* where the kernel has no watch to spare */
#define MEASURE_TIME (10 * SEC)
#define RETRY_TIME (1 * MINUTE)
#define MAX_EXPIRY_PAUSE (1 * HOUR) /* the wall clock may be set meanwhile */

static void queue_for_sealing(AuditSealer *audit_sealer, const char *id) {
    if (!audit_sealer->unsealed)
        audit_sealer->unsealed = json_object();
    json_object_set_new(audit_sealer->unsealed, id, json_null());
    cond_broadcast(&audit_sealer->changed);
}

static void wake_followers(Sandbox *sandbox) {
    sandbox->node->audit_sealer.n_appends++;
    cond_broadcast(&sandbox->audit_grew);
}

/* What keeps one guest from filling the host's disk. A gateway cannot write past AUDIT_MAX_SEGMENT, so a log
 * stops growing soon after this first fails. */
static int check_room(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    uint64_t available = 0, length = audit_total_length(id);
    if (admission_disk_left(sandbox->node, sandbox->spec.tenant) == 0)
        return fail(err, ERR_QUOTA_EXCEEDED,
                    "the sandbox's audit log is full, as the tenant has used up its disk quota; free some of "
                    "what `airlock df` shows, or have the quota raised");
    if (free_space(HOME_STATE, &available) < 0 || available < length + AUDIT_MAX_SEGMENT)
        return fail(err, -ENOSPC,
                    "the sandbox's audit log is full: it has %" PRIu64 " MiB, and the host only %" PRIu64
                    " MiB free; free some space there, or carry on in a new sandbox",
                    length / MIB, available / MIB);
    if (audit_segment_is_held(id))
        return fail(err, -EBUSY,
                    "the sandbox's audit log is full, as its gateway has not let go of the last segment; "
                    "suspend the sandbox, and resume it");
    return 0;
}

static bool is_segment_due(const Sandbox *sandbox) {
    return audit_newest_length(sandbox_id(sandbox)) >= AUDIT_SEGMENT_SIZE && check_room(sandbox, NULL) == 0;
}

static int report(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot write to the sandbox's audit log") : result;
}

int ledger_open_for_gateway(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    _close_ int newest = TRY(audit_log_open(id, err));
    if (audit_segment_has_next(id) || is_segment_due(sandbox))
        return report(audit_segment_open_next(id), err);
    return fd_take(&newest);
}

int ledger_gateway_has_log(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    if (!audit_segment_has_next(id))
        return 0;
    queue_for_sealing(&sandbox->node->audit_sealer, id);
    return report(audit_segment_advance(id), err);
}

int ledger_begin(const Sandbox *sandbox, Error *err) {
    close(TRY(audit_log_open(sandbox_id(sandbox), err)));
    return 0;
}

static int append(const Sandbox *sandbox, const char *kind, json_t *fields, bool is_vital, Error *err) {
    json_auto_t *owned = fields;
    /* What a gateway last wrote comes first, should it have gone in the middle of a change of segment. */
    if (!sandbox->has_jail)
        ledger_gateway_has_log(sandbox, NULL);
    _close_ int fd = TRY(audit_log_open(sandbox_id(sandbox), err));
    if (!is_vital && lseek(fd, 0, SEEK_END) >= (off_t)AUDIT_MAX_SEGMENT)
        TRY(check_room(sandbox, err));
    queue_for_sealing(&sandbox->node->audit_sealer, sandbox_id(sandbox));
    return report(audit_append(fd, kind, TAKE(owned)), err);
}

int sandbox_audit(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err) {
    return append(sandbox, kind, fields, false, err);
}

void ledger_record_state(const Sandbox *sandbox, const char *state, const char *reason) {
    append(sandbox, "lifecycle", json_pack("{ss, ss*}", "state", state, "reason", reason), true, NULL);
}

static void note_growth(Sandbox *sandbox) {
    queue_for_sealing(&sandbox->node->audit_sealer, sandbox_id(sandbox));
    wake_followers(sandbox);
}

/* For when it is not known which gateways have written. */
static void note_growth_of_all(Node *node) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (sandbox->has_jail)
            note_growth(sandbox);
}

static void take_notices(Node *node, int notices) {
    _Alignas(struct inotify_event) char bytes[64 * KIB];
    ssize_t n = read(notices, bytes, sizeof(bytes));
    for (const char *at = bytes; at < bytes + MAX(n, 0);) {
        const struct inotify_event *notice = (const struct inotify_event *)at;
        _sandbox_ Sandbox *sandbox = notice->len ? node_find_by_id(node, str_from(notice->name)) : NULL;
        if (sandbox)
            note_growth(sandbox);
        else if (notice->mask & IN_Q_OVERFLOW)
            note_growth_of_all(node);
        at += sizeof(*notice) + notice->len;
    }
}

static void watch_logs(void *node) {
    _close_ int notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    make_folder(AT_FDCWD, HOME_AUDIT, 0700);
    if (inotify_add_watch(notices, HOME_AUDIT, IN_MODIFY) < 0) {
        while (fiber_sleep(POLL_TIME) == 0)
            note_growth_of_all(node);
        return;
    }
    while (fd_wait(notices, POLLIN, NEVER) == 0 && fiber_sleep(BATCH_TIME) == 0)
        take_notices(node, notices);
}

/* Returns whether it needs another look even if nothing more is written. */
static bool continue_if_long(Sandbox *sandbox) {
    const char *id = sandbox_id(sandbox);
    uint64_t length = audit_newest_length(id);
    if (length >= AUDIT_SEGMENT_SIZE)
        admission_measure(sandbox->node, sandbox->spec.tenant, MEASURE_TIME);
    if (sandbox->state == SANDBOX_REMOVED)
        return false;
    if (!audit_segment_has_next(id) && !is_segment_due(sandbox))
        return sandbox->has_jail && length >= AUDIT_MAX_SEGMENT;

    if (sandbox->has_jail) {
        egress_renew_log(&sandbox->egress);
        return true;
    }
    _close_ int next = audit_segment_open_next(id);
    if (next >= 0)
        ledger_gateway_has_log(sandbox, NULL);
    return false;
}

static int seal_step(Node *node, const char *tenant, const char *id, Error *err) {
    return audit_chain_extend(node->database, id, &account_of(&node->accounts, tenant)->logs, err);
}

/* Returns whether more is waiting to be sealed. */
static bool tend(Node *node, const char *id) {
    AuditSealer *audit_sealer = &node->audit_sealer;
    _sandbox_ Sandbox *sandbox = node_find_by_id(node, str_from(id));
    if (!sandbox || sandbox->state == SANDBOX_REMOVED)
        return false;

    Error err = {};
    wake_followers(sandbox);
    audit_sealer->sealing = id;
    int r = seal_step(node, sandbox->spec.tenant, id, &err);
    if (continue_if_long(sandbox) || r != 0)
        queue_for_sealing(audit_sealer, id);
    audit_sealer->sealing = NULL;
    cond_broadcast(&audit_sealer->changed);

    if (r < 0 && r != -ECANCELED && !audit_sealer->has_complained)
        log_line("cannot seal an audit log for now: %s", err.message);
    audit_sealer->has_complained |= r < 0;
    return r > 0;
}

/* Each log gets one step of a round, so that no sandbox can keep another's records unsealed. */
static int seal_rounds(Node *node) {
    AuditSealer *audit_sealer = &node->audit_sealer;
    for (bool has_more = false;;) {
        while (!audit_sealer->unsealed) {
            audit_sealer->has_complained = false;
            TRY(cond_wait(&audit_sealer->changed, NEVER));
        }
        TRY(fiber_sleep(has_more ? 0 : SEAL_TIME));

        json_auto_t *round = TAKE(audit_sealer->unsealed);
        const char *id;
        json_t *unused;
        has_more = false;
        json_object_foreach(round, id, unused) {
            TRY(fiber_maybe_yield());
            has_more |= tend(node, id);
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

int ledger_close(const Sandbox *sandbox, Error *err) {
    return audit_sealer_seal(sandbox->node, sandbox->spec.tenant, sandbox_id(sandbox), err);
}

static void refund(void *node, const char *tenant, uint64_t size) {
    Account *account = account_of(&((Node *)node)->accounts, tenant);
    account->logs -= MIN(size, account->logs);
}

void ledger_discard(const Sandbox *sandbox) {
    Node *node = sandbox->node;
    uint64_t size = 0;
    Error err;
    while (node->audit_sealer.sealing && streq(node->audit_sealer.sealing, sandbox_id(sandbox)))
        cond_wait_shielded(&node->audit_sealer.changed);
    if (audit_discard(node->database, sandbox_id(sandbox), &size, &err) < 0)
        log_line("%s", err.message);
    refund(node, sandbox->spec.tenant, size);
}

static void expire_logs(void *argument) {
    Node *node = argument;
    const AuditRetention expiry = {node->config->audit_retention, refund, node};
    for (usec_t pause = 0; expiry.retention != NEVER && fiber_sleep(MIN(pause, MAX_EXPIRY_PAUSE)) == 0;) {
        Error err = {};
        int r = audit_expire(node->database, &expiry, &pause, &err);
        if (r < 0 && r != -ECANCELED) {
            log_line("cannot delete old audit logs: %s", err.message);
            pause = RETRY_TIME;
        }
    }
}

int ledger_start(Node *node, Error *err) {
    json_auto_t *sizes = NULL;
    TRY(audit_sizes(node->database, false, &sizes, err));
    size_t i;
    const json_t *row;
    json_array_foreach(sizes, i, row)
        account_of(&node->accounts, json_text(row, "tenant"))->logs =
            (uint64_t)json_integer_value(json_object_get(row, "bytes"));

    /* The watch comes first, so that nothing is written between the search for unsealed logs and it. */
    fiber_spawn(&node->audit_sealer.fibers, watch_logs, node);
    fiber_spawn(&node->audit_sealer.fibers, seal_logs, node);
    fiber_spawn(&node->audit_sealer.fibers, expire_logs, node);
    return 0;
}

void ledger_stop(Node *node) {
    fiber_group_stop(&node->audit_sealer.fibers);
    json_decref(TAKE(node->audit_sealer.unsealed));
}
