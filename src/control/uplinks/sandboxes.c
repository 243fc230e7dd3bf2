/* A node's calls about one of its sandboxes, each with that sandbox's "id" and "epoch". member/ has the other
 * ends. */
#include "control/admission.h"
#include "control/events.h"
#include "control/files.h"
#include "control/sandbox_call.h"
#include "control/uplinks/uplink.h"
#include "protocol/audit_record.h"
#include "protocol/budget_usage.h"
#include "protocol/uplink.h"
#include "sandbox/state.h"

#define RECLAIM_TIMEOUT (5 * SEC)

enum {
    MAX_EVENTS = 64, /* in one report */
    MAX_APPROVALS = 1 * MIB,
    MAX_RELATIVES = 64, /* nodes that are asked to give back a budget */
};

static int has_left(Error *err) {
    return fail(err, ERR_MOVED, "the sandbox is no longer this node's");
}

static int find_placed(const Uplink *uplink, const PeerMessage *request, json_t **ret, Error *err) {
    TRY(row_get(uplink->service, str_from(json_text(request->body, "id")), ret, err));
    return *ret && json_u64(*ret, "node") == uplink->node->id &&
                   json_u64(*ret, "epoch") == json_u64(request->body, "epoch")
               ? 0
               : has_left(err);
}

/* The files cannot change while this node has the sandbox, and has yet to check it out. */
static int fetch(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_auto_t *rows = NULL;
    TRY(QUERY(
        uplink->service, &rows, err,
        "SELECT f.name, f.content, json_strip_nulls(json_build_object('tenant', tenant, 'key', key, 'name', "
        "s.name)) AS spec, "
        "CASE WHEN view->'description'->>'state' = state THEN view->'description'->>'reason' END AS reason, "
        "(SELECT json_agg(coalesce(taken, 0) ORDER BY i) FROM generate_series(0, $4 - 1) i "
        "LEFT JOIN budgets b ON b.family = s.family AND item = i) AS spent "
        "FROM sandboxes s LEFT JOIN files f ON f.folder = 'sandboxes/' || s.id "
        "WHERE s.id = $1 AND node = $2 AND epoch = $3 AND sequence = 0 AND state = 'suspended'",
        "[s, I, I, i]", json_text(request->body, "id"), uplink_node_id(uplink),
        as_integer(json_u64(request->body, "epoch")), BUDGET_COUNT));
    if (json_array_size(rows) == 0)
        return has_left(err);
    files_put_rows(rows, reply);
    FOR_EACH(key, ((const char *[]){"spec", "reason", "spent"}))
        json_object_set(reply->body, *key, json_object_get(json_array_get(rows, 0), *key));
    return 0;
}

static int check_audit(const PeerMessage *request, Error *err) {
    const json_t *batch = json_object_get(request->body, "audit"), *sizes = json_object_get(batch, "sizes");
    uint64_t at = json_u64(batch, "at"), length = json_u64(batch, "length"), total = buf_len(&request->bytes),
             sum = 0;
    bool is_sound = json_is_array(sizes) && at <= total && length <= total - at;
    for (size_t i = 0; is_sound && i < json_array_size(sizes); i++) {
        uint64_t size = (uint64_t)json_integer_value(json_array_get(sizes, i));
        is_sound = size > 0 && size <= length - sum;
        sum += size;
    }
    return is_sound && sum == length ? 0
                                     : fail(err, -EBADMSG, "a node sent malformed audit records; upgrade it");
}

static int take_audit(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    TRY(check_audit(request, err));
    TRY(QUERY_ROW(uplink->service, &reply->body, err, "SELECT ship_audit($1, $2, $3, $4, $5) AS shipped",
                  "[I, s, I, O, o]", uplink_node_id(uplink), json_text(request->body, "id"),
                  as_integer(json_u64(request->body, "epoch")), json_object_get(request->body, "audit"),
                  pg_bytes(buf_str(&request->bytes))));
    return json_object_get(reply->body, "shipped") ? 0 : has_left(err);
}

/* Only the last events are kept of those that an outage has held up, as every replica keeps them in memory.
 */
static int check_report(json_t *report, Error *err) {
    json_t *events = json_object_get(report, "events"), *approvals = json_object_get(report, "approvals"),
           *kept = json_array();
    bool is_sound = sandbox_state_parse(json_text(report, "state")) >= 0 &&
                    is_amount(json_object_get(report, "disk")) &&
                    is_amount(json_object_get(report, "suspension")) &&
                    (!approvals || json_dumpb(approvals, NULL, 0, JSON_COMPACT) <= MAX_APPROVALS);
    for (size_t i = json_array_size(events) - MIN(json_array_size(events), MAX_EVENTS);
         i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        Error reason;
        error_format(&reason, "%s", json_text(event, "reason"));
        is_sound &= sandbox_state_parse(json_text(event, "state")) >= 0;
        json_t *approval = json_object_get(event, "approval");
        is_sound &= !approval || (json_is_object(approval) &&
                                  json_dumpb(approval, NULL, 0, JSON_COMPACT) <= AUDIT_MAX_RECORD);
        json_array_append_new(kept, json_pack("{ss, ss, sO*}", "state", json_text(event, "state"), "reason",
                                              reason.message, "approval", approval));
    }
    json_object_set_new(report, "events", kept);
    return is_sound ? 0 : fail(err, -EBADMSG, "a node sent a malformed report; upgrade it");
}

/* Adds what sync_sandbox() in the schema needs besides. */
static void complete_report(const Service *service, json_t *report, const json_t *view,
                            ResourceLimits wanted) {
    const json_t *info = json_object_get(view, "info"), *approvals = json_object_get(report, "approvals");
    _buf_ Buf text = {};
    if (json_is_array(approvals))
        json_append(&text, approvals);
    json_object_update_new(
        report,
        json_pack("{so, so, sb, sb, ss?}", "quota", quota_to_json(service, json_text(report, "tenant")),
                  "wanted", resources_to_json(wanted), "has_guest_tokens",
                  json_object_get(json_object_get(info, "annotations"), "holders") != NULL, "is_moving",
                  json_flag(info, "running") && streq(json_text(report, "state"), "suspended"), "approvals",
                  buf_len(&text) ? buf_cstr(&text) : NULL));
}

static int take_report(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_t *report = request->body;
    json_auto_t *view = json_incref(json_object_get(report, "view")), *row = NULL;
    const json_t *description = json_object_get(view, "description");
    const ResourceLimits wanted = {{[RESOURCE_CPUS] = json_u64(description, "cpus"),
                                    [RESOURCE_MEMORY] = json_u64(description, "memory")}};
    Str bytes = buf_str(&request->bytes);
    TRY(view_check(view, err) ?: check_report(report, err) ?: check_audit(request, err));
    TRY(files_check(json_object_get(report, "files"), bytes, NULL, err));
    TRY(files_check(json_object_get(report, "volumes"), bytes, NULL, err));
    json_object_del(report, "view");
    complete_report(uplink->service, report, view, wanted);

    TRY(QUERY_ROW(uplink->service, &row, err, "SELECT sync_sandbox($1, $2, $3, $4) AS outcome",
                  "[I, O, O, o]", uplink_node_id(uplink), report, view, pg_bytes(bytes)));
    if (json_array_size(json_object_get(report, "events")) > 0)
        events_publish_soon(uplink->service);
    reply->body = json_incref(json_object_get(row, "outcome"));
    const json_t *used = json_object_get(reply->body, "used");
    return !reply->body ? has_left(err)
           : used       ? quota_refuse(uplink->service, json_text(report, "tenant"), used, wanted, err)
                        : 0;
}

static int give_volumes(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_auto_t *row = NULL;
    return find_placed(uplink, request, &row, err)
               ?: files_put_volumes(uplink->service, row_id(row), reply, err);
}

static int admit_save(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_auto_t *row = NULL;
    return find_placed(uplink, request, &row, err)
               ?: quota_check_disk(uplink->service, json_text(row, "tenant"), err);
}

static int lease_budget(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_t *items = json_object_get(request->body, "items"), *rows;
    TRY(json_array_size(items) <= BUDGET_COUNT ? 0 : -EBADMSG);
    TRY(QUERY(uplink->service, &rows, err,
              "SELECT l.* FROM sandboxes s, jsonb_to_recordset($4) AS i(item int, change bigint, \"limit\" "
              "bigint, need bigint), "
              "lease_budget(s.family, i.item, i.change, coalesce(i.\"limit\", 0), coalesce(i.need, 0)) l "
              "WHERE s.id = $1 AND node = $2 AND epoch = $3 AND i.item BETWEEN 0 AND $5 - 1",
              "[s, I, I, O?, i]", json_text(request->body, "id"), uplink_node_id(uplink),
              as_integer(json_u64(request->body, "epoch")), items, BUDGET_COUNT));
    reply->body = json_pack("{so}", "items", rows);
    return json_array_size(rows) > 0 ? 0 : has_left(err);
}

/* The family's other sandboxes may hold a part of the budget that they are not using. */
static int reclaim_budget(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    json_auto_t *row = NULL, *relatives = NULL;
    TRY(find_placed(uplink, request, &row, err));
    TRY(QUERY(
        uplink->service, &relatives, err,
        "SELECT " ROW_COLUMNS
        " FROM located WHERE (id = $1 OR (family = $1 AND family <> id)) AND id <> $2 AND node IS NOT NULL "
        "AND (node <> $3 OR epoch > 1 OR $4 > 1) LIMIT $5",
        "[s, s, I, i, i]", json_text(row, "family"), row_id(row), uplink_node_id(uplink),
        (int)MIN(json_u64(row, "epoch"), 2), MAX_RELATIVES));
    const Caller caller = operator_for(uplink->service, json_text(row, "tenant"));
    for (size_t i = 0; i < json_array_size(relatives); i++) {
        _node_call_ NodeCall call = {&caller, "give_back_budget", .timeout = RECLAIM_TIMEOUT};
        sandbox_call_if_placed(json_array_get(relatives, i), &call, NULL);
    }
    return 0;
}

const PeerMethod sandbox_report_methods[] = {
    {"server.sync", take_report},
    {"server.audit", take_audit},
    {"server.fetch", fetch},
    {"server.volumes", give_volumes},
    {"server.admit_save", admit_save},
    {"server.budget", lease_budget},
    {"server.reclaim_budget", reclaim_budget},
    {},
};
