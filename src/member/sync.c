#include "member/sync.h"

#include "base/fd.h"
#include "base/log.h"
#include "member/budget.h"
#include "member/shared_files.h"
#include "member/view.h"
#include "node/accounts.h"
#include "protocol/uplink.h"
#include "sandbox/approvals.h"
#include "store/audit_log.h"

#define CHANGE_DELAY (20 * MSEC)   /* so that the steps of one operation take one report */
#define RECORDS_DELAY (200 * MSEC) /* longer, as each batch is a flush and a transaction */
#define RETRY_TIME (500 * MSEC)
#define COMMIT_TIME (10 * SEC)
#define REPORT_TIMEOUT (40 * SEC)
#define OWNER_WAIT (1 * SEC)

enum {
    MAX_BATCH = 1 * MIB, /* of audit records */
    MAX_REPORTS_AT_ONCE = 64,
    MAX_CORRECTIONS = 3,
};

typedef struct {
    const char *id;
    uint64_t from, to;
    json_t *sizes;
    Buf records;
    bool is_full;
} AuditBatch;

static void audit_batch_free(AuditBatch *batch) {
    json_decref(batch->sizes);
    buf_free(&batch->records);
}

/* The fleet's log has a first record of its own. A sandbox that never started has no log. */
static int read_batch(void *argument) {
    AuditBatch *batch = argument;
    _audit_reader_ AuditReader reader;
    if (audit_reader_open(batch->id, &reader, NULL) < 0)
        return reader.fd == -ENOENT ? 0 : reader.fd;
    reader.head.length = MAX(reader.head.length, batch->from);
    for (Str record; !batch->is_full && TRY(audit_reader_take(&reader, &record, NULL));) {
        if (batch->to > 0) {
            json_array_append_new(batch->sizes, json_integer((json_int_t)record.len));
            buf_append(&batch->records, record);
        }
        batch->to = reader.head.length;
        batch->is_full = buf_len(&batch->records) >= MAX_BATCH;
    }
    return 0;
}

/* Returns 1 if more records are waiting. They are flushed first, or after a power cut the local log could be
 * shorter than what has been shipped of it. */
static int add_records(const Placement *placement, PeerMessage *report, Error *err) {
    _cleanup_(audit_batch_free)
        AuditBatch batch = {placement->id, placement->shipped, placement->shipped, json_array()};
    int r = fiber_offload(read_batch, &batch);
    if (r < 0)
        return fail_code(err, r, "cannot read the audit log of %s", placement->id);
    const Sandbox *sandbox = placement->sandbox;
    if (batch.to > batch.from && spec_outlasts_client(&sandbox->spec) && !sandbox->is_unlisted)
        TRY(audit_log_flush(placement->id, err));
    json_object_set_new(report->body, "audit",
                        json_pack("{sI, sI, sI, sI, sO}", "from", (json_int_t)batch.from, "to",
                                  (json_int_t)batch.to, "at", (json_int_t)buf_len(&report->bytes), "length",
                                  (json_int_t)buf_len(&batch.records), "sizes", batch.sizes));
    buf_move(&report->bytes, &batch.records);
    return batch.is_full;
}

static json_t *about(const Placement *placement) {
    return json_pack("{ss, sI}", "id", placement->id, "epoch", (json_int_t)placement->epoch);
}

static uint64_t audit_offset(const PeerMessage *report, const char *key) {
    return json_u64(json_object_get(report->body, "audit"), key);
}

/* Returns 1 if more records are waiting. It works for a placement that is over too. */
static int ship_records(Placement *placement, Error *err) {
    _peer_message_ PeerMessage report = {about(placement)}, reply = {};
    bool is_full = TRY(add_records(placement, &report, err));
    uint64_t to = audit_offset(&report, "to");
    if (to == placement->shipped)
        return 0;
    TRY(uplink_call("server.audit", &report, &reply, REPORT_TIMEOUT, err));
    placement->shipped = json_u64(reply.body, "shipped");
    return is_full || placement->shipped != to;
}

static int ship_all_records(Placement *placement, Error *err) {
    while (TRY(ship_records(placement, err))) {
    }
    return 0;
}

static json_t *list_approvals(const Sandbox *sandbox) {
    json_auto_t *list = json_array();
    const Approval *approval;
    LIST_FOREACH(approval, &sandbox->approvals, link)
        if (!approval->is_answered)
            json_array_append(list, approval->description);
    return json_array_size(list) > 0 ? TAKE(list) : NULL;
}

/* A report that is being made. Its state is taken without yielding. Its files are read afterwards, from
 * descriptors. */
typedef struct {
    PeerMessage message;
    SharedFiles files, volumes; /* the name of each of the latter is the volume's id */
    json_t *versions;           /* of all that it lists */
    size_t n_events;
    Sha256 digest;
} Report;

static void report_free(Report *report) {
    peer_message_free(&report->message);
    shared_files_close(&report->files);
    shared_files_close(&report->volumes);
    json_decref(report->versions);
}

static bool has_any_save(const SharedFiles *files) {
    ARRAY_FOR_EACH(file, files)
        if (is_shared_save_name(str_from(file->name)) && !streq(file->name, part_names[PART_IMAGE_SAVE]))
            return true;
    return false;
}

/* Notes the version, and returns whether the database lacks it. Consumes `version`. */
static bool is_new(const Placement *placement, Report *report, const char *name, json_t *version) {
    json_object_set_new(report->versions, name, version);
    return !json_equal(version, json_object_get(placement->sent, name));
}

/* Until a sandbox has a save, it could not be brought back anyway, so the database is spared its files. */
static int take_files(Placement *placement, Report *report, Error *err) {
    const Sandbox *sandbox = placement->sandbox;
    json_t *names = json_array(), *list = json_array();
    json_object_update_new(report->message.body,
                           json_pack("{so, so, s[]}", "names", names, "files", list, "volumes"));
    _shared_files_ SharedFiles all = {};
    if (sandbox->state != SANDBOX_REMOVED)
        TRY(shared_files_open(&sandbox->folder, &all, err));
    placement->reports_files |= has_any_save(&all);
    if (sandbox->state == SANDBOX_REMOVED || !placement->reports_files)
        return 0;

    const char *record = part_names[PART_RECORD];
    json_array_append_new(names, json_string(record));
    if (is_new(placement, report, record, json_integer((json_int_t)sandbox->spec.revision))) {
        json_auto_t *spec = spec_to_json(&sandbox->spec);
        _buf_ Buf text = {};
        json_append(&text, spec);
        file_list_add(list, &report->message.bytes, record, buf_str(&text));
    }
    ARRAY_FOR_EACH(file, &all) {
        json_array_append_new(names, json_string(file->name));
        if (is_new(placement, report, file->name, shared_file_version(file))) {
            ARRAY_PUSH(&report->files, *file);
            file->file = -1;
        }
    }
    if (buf_len(&placement->saved_relays) > 0) {
        json_array_append_new(names, json_string("channel"));
        file_list_add(list, &report->message.bytes, "channel", buf_str(&placement->saved_relays));
    }
    return 0;
}

/* A commit that cannot be read fails the report, or a release could leave it behind. */
static int take_volumes(const Placement *placement, Report *report, Error *err) {
    const SandboxSpec *spec = &placement->sandbox->spec;
    FOR_EACH_OF(mount, spec->volumes.items, spec->volumes.count) {
        _save_ Save save = SAVE_CLOSED;
        Volume volume = {};
        if (mount->read_only || !placement->has_fresh_volumes)
            continue;
        int r = volume_find(spec->tenant, mount->name, &volume, err) ?: volume_open_save(&volume, &save, err);
        TRY(r == -ENOENT || r == ERR_DAMAGED ? 0 : r);
        if (r < 0 || !streq(volume.id, mount->id) ||
            !is_new(placement, report, volume.id, json_string(save.digest.hex)))
            continue;
        SharedFile file = {.file = fd_take(&save.file)};
        STR_COPY(file.name, str_from(volume.id));
        ARRAY_PUSH(&report->volumes, file);
    }
    return 0;
}

static int take_state(Placement *placement, Report *report, Error *err) {
    const Sandbox *sandbox = placement->sandbox;
    const ResourceShare share = sandbox_share(sandbox);
    json_t *body = report->message.body = about(placement);
    json_object_update_new(
        body,
        json_pack("{ss, ss, sb, sb, sb, sI, sI, so*, so*, so, sb, so*}", "tenant", sandbox->spec.tenant,
                  "state", sandbox_state_name(sandbox->state), "is_removing", sandbox->remove_requested,
                  "has_vmm", share.promised.of[RESOURCE_MEMORY] > 0, "has_run", placement->has_run, "disk",
                  (json_int_t)share.promised.of[RESOURCE_DISK], "suspension", (json_int_t)share.suspensions,
                  "expires", sandbox_removal_time(sandbox), "approvals", list_approvals(sandbox), "view",
                  sandbox_view(sandbox), "releases", placement->is_leaving, "next_node",
                  placement->next_node ? json_integer((json_int_t)placement->next_node) : NULL));
    report->versions = json_object();
    TRY(take_files(placement, report, err));
    TRY(take_volumes(placement, report, err));

    _buf_ Buf text = {};
    json_auto_t *compared = json_copy(body);
    json_object_set(compared, "files", report->versions);
    json_append(&text, compared);
    report->digest = sha256(buf_str(&text));
    report->n_events = json_array_size(placement->events);
    json_object_set_new(body, "events", json_copy(placement->events));
    return 0;
}

static int read_files(Report *report, Error *err) {
    PeerMessage *message = &report->message;
    json_t *volumes = json_object_get(message->body, "volumes");
    ARRAY_FOR_EACH(file, &report->files)
        TRY(shared_file_add(file, json_object_get(message->body, "files"), &message->bytes, err));
    ARRAY_FOR_EACH(file, &report->volumes) {
        TRY(shared_file_add(file, volumes, &message->bytes, err));
        json_object_update_new(json_array_get(volumes, json_array_size(volumes) - 1),
                               json_pack("{ss, ss}", "id", file->name, "name", part_names[PART_SAVE]));
    }
    return 0;
}

static void end_placement(Placement *placement) {
    placement->is_over = true;
    cond_broadcast(&placement->changed);
    sync_soon(placement);
}

/* Returns 1 if it has to be made again, since the database has more, or less, than this server knew. */
static int send_report(Placement *placement, Error *err) {
    bool is_last = placement->is_leaving || placement->sandbox->state == SANDBOX_REMOVED;
    if (is_last) {
        budget_give_back(placement);
        if (audit_total_length(placement->id) - placement->shipped >= MAX_BATCH)
            TRY(ship_all_records(placement, err));
    }
    _cleanup_(report_free) Report report = {};
    _peer_message_ PeerMessage reply = {};
    TRY(take_state(placement, &report, err));
    if (report.n_events == 0 && streq(report.digest.hex, placement->last_report.hex))
        return 0;
    TRY(read_files(&report, err));
    bool has_more = TRY(add_records(placement, &report.message, err));
    placement->has_records |= has_more;
    json_object_set_new(report.message.body, "sequence", json_integer((json_int_t)++placement->sequence));
    placement->last_report = (Sha256){};
    TRY(uplink_call("server.sync", &report.message, &reply, REPORT_TIMEOUT, err));

    placement->sequence = MAX(placement->sequence, json_u64(reply.body, "sequence"));
    if (json_object_get(reply.body, "shipped"))
        placement->shipped = json_u64(reply.body, "shipped");
    if (json_object_get(reply.body, "sequence") || json_flag(reply.body, "is_behind"))
        return 1;
    placement->last_report = report.digest;
    json_decref(placement->sent);
    placement->sent = TAKE(report.versions);
    for (size_t i = 0; i < report.n_events; i++)
        json_array_remove(placement->events, 0);
    if (is_last)
        end_placement(placement);
    return 0;
}

static int send_until_accepted(Placement *placement, Error *err) {
    static Lock reporting;
    _locked_ Lock *turn = lock_hold_shared(&reporting, MAX_REPORTS_AT_ONCE);
    bool is_ending = placement->is_leaving || placement->sandbox->state == SANDBOX_REMOVED;
    int r = placement->is_over ? fail(err, ERR_MOVED, "the sandbox has left this node") : 1;
    for (unsigned attempt = 0; r > 0 && attempt < MAX_CORRECTIONS; attempt++)
        r = send_report(placement, err);
    if (r == ERR_MOVED)
        end_placement(placement);

    /* An earlier attempt may have been committed. */
    if (r == ERR_MOVED && is_ending)
        return 0;
    return r > 0 ? fail(err, ERR_UNAVAILABLE,
                        "the fleet's database keeps refusing the node's report; try again")
                 : r;
}

int sync_now(Placement *placement, Error *err) {
    TRY(lock_acquire(&placement->syncing, NEVER));
    _locked_ Lock *held = &placement->syncing;
    return send_until_accepted(placement, err);
}

int sync_commit(Placement *placement, Error *err) {
    for (usec_t deadline = after(COMMIT_TIME);;) {
        int r = sync_now(placement, err);
        if (r == ERR_MOVED)
            return fail(err, ERR_UNAVAILABLE, "the sandbox was taken from its node meanwhile; try again");
        if (r >= 0 || r == -ECANCELED)
            return r;
        if (clock_now() >= deadline)
            return fail_context(err, ERR_UNAVAILABLE,
                                "the sandbox's node has done that, but cannot record it yet");
        TRY(fiber_sleep(RETRY_TIME));
    }
}

static bool is_unused(const Placement *placement) {
    const Sandbox *sandbox = placement->sandbox;
    return sandbox->state == SANDBOX_SUSPENDED && placement->users == 0 && !sandbox->remove_requested &&
           !placement->is_over;
}

static bool can_leave(const Placement *placement) {
    const Sandbox *sandbox = placement->sandbox;
    return is_unused(placement) && sandbox->is_adopted && sandbox->dormant_timer && !sandbox->has_jail;
}

/* Relays can be added while the key is fetched, so that is done whenever there is one, until the check holds.
 */
static int begin_leaving(Placement *placement, Error *err) {
    Sandbox *sandbox = placement->sandbox;
    _buf_ Buf key = {};
    for (usec_t deadline = after(OWNER_WAIT); is_unused(placement) && !sandbox->dormant_timer;)
        if (cond_wait(&sandbox->changed, deadline) < 0)
            break;
    if (can_leave(placement) && !relays_are_empty(&placement->relays))
        TRY(placement_relay_key(placement, &key, err));
    if (!can_leave(placement))
        return 0;
    placement->is_leaving = true;
    if (!relays_are_empty(&placement->relays))
        placement_save_relays(placement, buf_str(&key), &placement->saved_relays);
    return 1;
}

int sync_release(Placement *placement, Error *err) {
    TRY(lock_acquire(&placement->syncing, NEVER));
    _locked_ Lock *held = &placement->syncing;
    return placement->is_leaving || TRY(begin_leaving(placement, err)) ? send_until_accepted(placement, err)
                                                                       : 0;
}

/* What a guest did before its sandbox was taken from this node still belongs in its log. */
static int clean_up(Placement *placement, Error *err) {
    _locked_ Lock *held = lock_hold(&placement->syncing);
    TRY(placement_remove_sandbox(placement, err));
    int r = ship_all_records(placement, err);
    TRY(r == ERR_MOVED || r == ERR_UNAUTHENTICATED ? 0 : r);
    placement_end(placement);
    return 1;
}

int sync_records_now(Placement *placement, Error *err) {
    uint64_t length = audit_total_length(placement->id);
    TRY(lock_acquire(&placement->syncing, NEVER));
    _locked_ Lock *held = &placement->syncing;
    while (!placement->is_over && placement->shipped < length && TRY(ship_records(placement, err))) {
    }
    return 0;
}

static int ship_some_records(Placement *placement, Error *err) {
    TRY(lock_acquire(&placement->syncing, NEVER));
    _locked_ Lock *held = &placement->syncing;
    placement->has_records = false;
    int r = placement->is_over ? 0 : ship_records(placement, err);
    placement->has_records |= r != 0 && r != ERR_MOVED;
    return r == ERR_MOVED ? 0 : r;
}

/* A sandbox that is starting is reported by the request that waits for it, or by its next change of state. */
static int catch_up(Placement *placement, Error *err) {
    const Sandbox *sandbox = placement->sandbox;
    bool has_changes = placement->has_changes;
    placement->has_changes = false;
    if (placement->is_over)
        return clean_up(placement, err);
    if (placement->since == NEVER || sandbox->state == SANDBOX_STARTING ||
        !(sandbox->is_adopted || sandbox->is_unlisted)) {
        placement->has_records = false;
        return 0;
    }
    if (has_changes) {
        TRY(sync_release(placement, err));
        int r = placement->is_over ? 0 : sync_now(placement, err);
        TRY(r == ERR_MOVED ? 0 : r);
    }
    return placement->has_records ? MIN(ship_some_records(placement, err), 0) : 0;
}

static void keep_in_step(void *argument) {
    _placement_ Placement *placement = argument;
    Error last = {};
    usec_t next_batch = after(RECORDS_DELAY);
    for (int r = 0; placement->has_changes || placement->has_records || r < 0;) {
        Error err = {};
        placement->has_changes |= r < 0;
        if (fiber_sleep(r < 0 ? RETRY_TIME : placement->is_over ? 0 : CHANGE_DELAY) < 0)
            break;
        if (!placement->has_changes && clock_now() < next_batch)
            continue;
        if ((r = catch_up(placement, &err)) > 0)
            return; /* it has ended, and `has_keeper` stays set */
        next_batch = after(RECORDS_DELAY);
        if (r < 0 && r != -ECANCELED && r != ERR_UNAVAILABLE && !streq(err.message, last.message))
            log_line("cannot report sandbox %s to the fleet yet: %s", placement->id, error_message(r, &err));
        last = err;
    }
    placement->has_keeper = false;
}

static void start_keeper(Placement *placement) {
    Member *member = placement->member;
    if (placement->has_keeper || !member->has_adopted || member->node->stopping)
        return;
    placement->has_keeper = true;
    fiber_spawn(&member->tasks, keep_in_step, placement_ref(placement));
}

void sync_soon(Placement *placement) {
    placement->has_changes = placement->has_records = true;
    start_keeper(placement);
}

void sync_records_soon(Placement *placement) {
    placement->has_records = true;
    start_keeper(placement);
}
