#include "sandbox/ledger.h"

#include <inttypes.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "sandbox/admission.h"
#include "sandbox/fleet.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/audit_retention.h"
#include "wire/audit.h"

#define BATCH_TIME (50 * MSEC)
#define SEAL_TIME (500 * MSEC) /* longer, as each seal is a flush */
#define POLL_TIME (1 * SEC)    /* where the kernel has no watch to spare */
#define MEASURE_TIME (10 * SEC)
#define RETRY_TIME (1 * MINUTE)
#define MAX_EXPIRY_PAUSE (1 * HOUR) /* the wall clock may be set meanwhile */

static void queue_for_sealing(Ledger *ledger, const char *id) {
    if (!ledger->unsealed)
        ledger->unsealed = json_object();
    json_object_set_new(ledger->unsealed, id, json_null());
    cond_broadcast(&ledger->changed);
}

static void wake_followers(Sandbox *sandbox) {
    sandbox->fleet->ledger.growths++;
    cond_broadcast(&sandbox->audit_grew);
}

/* What keeps one guest from filling the host's disk. A gateway cannot write past AUDIT_MAX_SEGMENT, so a log
 * stops growing soon after this first fails. */
static int check_room(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    uint64_t available = 0, length = audit_total_length(id);
    if (admission_disk_left(sandbox->fleet, sandbox->spec.tenant) == 0)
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
    queue_for_sealing(&sandbox->fleet->ledger, id);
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
    queue_for_sealing(&sandbox->fleet->ledger, sandbox_id(sandbox));
    return report(audit_append(fd, kind, TAKE(owned)), err);
}

int sandbox_record(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err) {
    return append(sandbox, kind, fields, false, err);
}

void ledger_record_state(const Sandbox *sandbox, const char *state, const char *reason) {
    append(sandbox, "lifecycle", json_pack("{ss, ss*}", "state", state, "reason", reason), true, NULL);
}

static void note_growth(Sandbox *sandbox) {
    queue_for_sealing(&sandbox->fleet->ledger, sandbox_id(sandbox));
    wake_followers(sandbox);
}

/* For when it is not known which gateways have written. */
static void note_growth_of_all(Fleet *fleet) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        if (sandbox->has_jail)
            note_growth(sandbox);
}

static void take_notices(Fleet *fleet, int notices) {
    _Alignas(struct inotify_event) char bytes[64 * KIB];
    ssize_t n = read(notices, bytes, sizeof(bytes));
    for (const char *at = bytes; at < bytes + MAX(n, 0);) {
        const struct inotify_event *notice = (const struct inotify_event *)at;
        _sandbox_ Sandbox *sandbox = notice->len ? fleet_find_by_id(fleet, str_from(notice->name)) : NULL;
        if (sandbox)
            note_growth(sandbox);
        else if (notice->mask & IN_Q_OVERFLOW)
            note_growth_of_all(fleet);
        at += sizeof(*notice) + notice->len;
    }
}

static void watch_logs(void *fleet) {
    _close_ int notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    make_folder(AT_FDCWD, HOME_AUDIT, 0700);
    if (inotify_add_watch(notices, HOME_AUDIT, IN_MODIFY) < 0) {
        while (fiber_sleep(POLL_TIME) == 0)
            note_growth_of_all(fleet);
        return;
    }
    while (fd_wait(notices, POLLIN, NEVER) == 0 && fiber_sleep(BATCH_TIME) == 0)
        take_notices(fleet, notices);
}

/* Returns whether it needs another look even if nothing more is written. */
static bool continue_if_long(Sandbox *sandbox) {
    const char *id = sandbox_id(sandbox);
    uint64_t length = audit_newest_length(id);
    if (length >= AUDIT_SEGMENT_SIZE)
        admission_measure(sandbox->fleet, sandbox->spec.tenant, MEASURE_TIME);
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

static int seal_step(Fleet *fleet, const char *tenant, const char *id, Error *err) {
    return audit_chain_extend(fleet->database, id, &account_of(&fleet->accounts, tenant)->logs, err);
}

/* Returns whether more is waiting to be sealed. */
static bool tend(Fleet *fleet, const char *id) {
    Ledger *ledger = &fleet->ledger;
    _sandbox_ Sandbox *sandbox = fleet_find_by_id(fleet, str_from(id));
    if (!sandbox || sandbox->state == SANDBOX_REMOVED)
        return false;

    Error err = {};
    wake_followers(sandbox);
    ledger->sealing = id;
    int r = seal_step(fleet, sandbox->spec.tenant, id, &err);
    if (continue_if_long(sandbox) || r != 0)
        queue_for_sealing(ledger, id);
    ledger->sealing = NULL;
    cond_broadcast(&ledger->changed);

    if (r < 0 && r != -ECANCELED && !ledger->has_complained)
        log_line("cannot seal an audit log for now: %s", err.message);
    ledger->has_complained |= r < 0;
    return r > 0;
}

/* Each log gets one step of a round, so that no sandbox can keep another's records unsealed. */
static int seal_rounds(Fleet *fleet) {
    Ledger *ledger = &fleet->ledger;
    for (bool has_more = false;;) {
        while (!ledger->unsealed) {
            ledger->has_complained = false;
            TRY(cond_wait(&ledger->changed, NEVER));
        }
        TRY(fiber_sleep(has_more ? 0 : SEAL_TIME));

        json_auto_t *round = TAKE(ledger->unsealed);
        const char *id;
        json_t *unused;
        has_more = false;
        json_object_foreach(round, id, unused) {
            TRY(fiber_share());
            has_more |= tend(fleet, id);
        }
    }
}

static void seal_logs(void *argument) {
    Fleet *fleet = argument;
    _strv_ Strv ids = {};
    audit_chain_list_unsealed(fleet->database, &ids, NULL);
    for (size_t i = 0; i < ids.count; i++)
        queue_for_sealing(&fleet->ledger, ids.items[i]);
    seal_rounds(fleet);
}

int ledger_seal(Fleet *fleet, const char *tenant, const char *id, Error *err) {
    while (TRY(seal_step(fleet, tenant, id, err)))
        TRY(fiber_share());
    return 0;
}

int ledger_close(const Sandbox *sandbox, Error *err) {
    return ledger_seal(sandbox->fleet, sandbox->spec.tenant, sandbox_id(sandbox), err);
}

static void refund(void *fleet, const char *tenant, uint64_t size) {
    Account *account = account_of(&((Fleet *)fleet)->accounts, tenant);
    account->logs -= MIN(size, account->logs);
}

void ledger_discard(const Sandbox *sandbox) {
    Fleet *fleet = sandbox->fleet;
    uint64_t size = 0;
    Error err;
    while (fleet->ledger.sealing && streq(fleet->ledger.sealing, sandbox_id(sandbox)))
        cond_wait_shielded(&fleet->ledger.changed);
    if (audit_discard(fleet->database, sandbox_id(sandbox), &size, &err) < 0)
        log_line("%s", err.message);
    refund(fleet, sandbox->spec.tenant, size);
}

static void expire_logs(void *argument) {
    Fleet *fleet = argument;
    const Expiry expiry = {fleet->config->audit_retention, refund, fleet};
    for (usec_t pause = 0; expiry.retention != NEVER && fiber_sleep(MIN(pause, MAX_EXPIRY_PAUSE)) == 0;) {
        Error err = {};
        int r = audit_expire(fleet->database, &expiry, &pause, &err);
        if (r < 0 && r != -ECANCELED) {
            log_line("cannot delete old audit logs: %s", err.message);
            pause = RETRY_TIME;
        }
    }
}

int ledger_start(Fleet *fleet, Error *err) {
    json_auto_t *sizes = NULL;
    TRY(audit_sizes(fleet->database, false, &sizes, err));
    size_t i;
    const json_t *row;
    json_array_foreach(sizes, i, row)
        account_of(&fleet->accounts, json_text(row, "tenant"))->logs =
            (uint64_t)json_integer_value(json_object_get(row, "bytes"));

    /* The watch comes first, so that nothing is written between the search for unsealed logs and it. */
    fiber_spawn(&fleet->ledger.fibers, watch_logs, fleet);
    fiber_spawn(&fleet->ledger.fibers, seal_logs, fleet);
    fiber_spawn(&fleet->ledger.fibers, expire_logs, fleet);
    return 0;
}

void ledger_stop(Fleet *fleet) {
    fiber_group_stop(&fleet->ledger.fibers);
    json_decref(TAKE(fleet->ledger.unsealed));
}
