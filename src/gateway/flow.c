#include "gateway/flow.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

#include "base/alloc.h"
#include "gateway/approval.h"
#include "gateway/budget.h"
#include "gateway/names.h"
#include "gateway/refusal.h"
#include "wire/audit.h"
#include "wire/guest.h"

enum {
    DNS_PORT = 53
};

AuditRecord flow_begin_record(const Flow *flow, const char *kind) {
    AuditRecord record = audit_record_begin(kind);
    audit_record_text(&record, "host", str_from(flow->host.name));
    audit_record_number(&record, "port", flow->port);
    return record;
}

int flow_write_record(const Flow *flow, AuditRecord *record, Error *err) {
    int r = journal_write(&flow->gateway->journal, record);
    return r < 0 ? fail(err, -EIO, "nothing leaves while the audit log cannot be written: %s", strerror(-r))
                 : fiber_share();
}

int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err) {
    AuditRecord record = flow_begin_record(flow, kind);
    audit_record_fields(&record, fields);
    return flow_write_record(flow, &record, err);
}

json_t *refusal_fields(const Error *why, Str cure) {
    return json_pack("{ss, ss, so*}", "verdict", "deny", "reason", why->message, "allow",
                     cure.len ? json_sanitized(cure) : NULL);
}

static int find_destination(Flow *flow) {
    struct sockaddr_in original;
    Address address;
    if (getsockopt(flow->guest.fd, SOL_IP, SO_ORIGINAL_DST, &original, &(socklen_t){sizeof(original)}) < 0)
        return negative_errno();
    TRY(address_from_socket((struct sockaddr *)&original, &address));
    flow->host = names_resolve(flow->gateway->names, &address);
    flow->port = ntohs(original.sin_port);
    return 0;
}

static bool must_inspect(const Flow *flow, const Verdict *verdict) {
    return verdict->inspection ? verdict->inspection == INSPECT_YES
                               : credentials_cover(&flow->gateway->credentials, &flow->host, flow->port);
}

static int check(void *subject, Error *err) {
    Flow *flow = subject;
    const Attempt attempt = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&flow->gateway->policy, &attempt);
    TRY(upstreams_check(flow, err));
    if (!flow->is_judged || flow->is_denied)
        return 0;
    if (verdict.action == ACTION_DENY)
        return verdict_explain(&verdict, &attempt, NULL, err);
    if (!flow->is_inspected &&
        (must_inspect(flow, &verdict) || (verdict.action == ACTION_ASK && !flow->is_approved)))
        return fail(err, -EACCES, "the policy or a secret has changed for %s:%u; connect again",
                    flow->host.name, flow->port);
    return 0;
}

static int admit_relay(Flow *flow, bool must_ask, json_t *record, Error *err) {
    flow->is_approved = must_ask; /* so that no sweep cuts it for what it is doing already */
    if (must_ask)
        TRY(approval_ask(flow, NULL, json_pack("{sO}", "rule", json_object_get(record, "rule")), record,
                         err));
    return budget_begin(flow->gateway, 0, err);
}

static int carry(Flow *flow, Error *err) {
    Gateway *gateway = flow->gateway;
    const Attempt attempt = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&gateway->policy, &attempt);
    if (verdict.action == ACTION_DENY) {
        _buf_ Buf cure = {};
        flow->is_denied = true;
        verdict_explain(&verdict, &attempt, &cure, &flow->denial);
        flow_record(flow, "connection", refusal_fields(&flow->denial, buf_str(&cure)), NULL);
        if (pace_wait(&gateway->noise) == 0)
            flow_inspect(flow, err);
        return 0;
    }

    flow->is_judged = true;
    flow->is_inspected = must_inspect(flow, &verdict);
    json_auto_t *record =
        json_pack("{ss, so, sb}", "verdict", "allow", "rule", audit_text(str_from(verdict.rule->text)),
                  "inspected", flow->is_inspected);
    int r = flow->is_inspected ? 0 : admit_relay(flow, verdict.action == ACTION_ASK, record, err);
    if (r == -EACCES)
        return refuse_connection(flow, json_object_get(record, "approval"), err);
    TRY(r);
    TRY(flow_record(flow, "connection", json_incref(record), err));
    return flow->is_inspected
               ? flow_inspect(flow, err)
               : flow_relay(flow, verdict.inspection == INSPECT_NO || port_is_web(flow->port), err);
}

/* The upstreams close within the passage, so that they have gone when a sweep returns. */
static int run(void *flow, Error *err) {
    int r = carry(flow, err);
    upstreams_close(&((Flow *)flow)->upstreams);
    return r;
}

static void judge(Flow *flow) {
    Error err = {};
    flow->passage = (Passage){.run = run, .check = check, .subject = flow};
    int r = passage_run(&flow->gateway->passages, &flow->passage, &err);
    if (r < 0 && r != -ECANCELED)
        flow_record(flow, "connection",
                    r == -EACCES ? refusal_fields(&err, STR("")) : json_pack("{ss}", "error", err.message),
                    NULL);
}

void flow_serve(void *gateway, int fd) {
    Flow flow = {.gateway = gateway, .guest = {.fd = fd}};
    tcp_tune(fd);
    if (find_destination(&flow) == 0) {
        if (flow.port == DNS_PORT && streq(flow.host.name, GATEWAY_ADDRESS))
            resolver_serve_tcp(&flow);
        else
            judge(&flow);
    }
    conn_close(&flow.guest);
    needles_free(&flow.needles);
}
