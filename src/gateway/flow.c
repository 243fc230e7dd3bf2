#include "gateway/flow.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

#include "base/alloc.h"
#include "gateway/approval.h"
#include "gateway/budget.h"
#include "gateway/dns/name_table.h"
#include "gateway/http/refusal.h"
#include "gateway/probe.h"
#include "protocol/audit_record.h"
#include "protocol/guest.h"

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
    int r = audit_writer_write(&flow->gateway->audit, record);
    return r < 0 ? fail(err, -EIO, "nothing leaves while the audit log cannot be written: %s", error_text(r))
                 : fiber_maybe_yield();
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
    flow->host = name_table_resolve(flow->gateway->names, &address);
    flow->port = ntohs(original.sin_port);
    return 0;
}

static Handling handling_of(const Flow *flow, const Verdict *verdict) {
    if (verdict->inspection)
        return verdict->inspection == INSPECT_YES ? HANDLING_INSPECT : HANDLING_RELAY;
    if (credentials_need_inspection(&flow->gateway->credentials, &flow->gateway->policy, &flow->host,
                                    flow->port))
        return HANDLING_INSPECT;
    if (!verdict->condition)
        return HANDLING_PROBE;

    /* It cannot be relayed in any case, and a probe would leave before any approval. */
    return verdict->action == ACTION_ASK ? HANDLING_INSPECT : HANDLING_WEB_ONLY;
}

static int check(void *subject, Error *err) {
    Flow *flow = subject;
    const PolicyQuery attempt = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&flow->gateway->policy, &attempt);
    TRY(upstreams_check(flow, err));
    if (!flow->is_judged || flow->is_denied)
        return 0;
    if (verdict.action == ACTION_DENY)
        return verdict_explain(&verdict, &attempt, NULL, err);
    if (!flow->is_inspected && (handling_of(flow, &verdict) > flow->handling ||
                                (verdict.action == ACTION_ASK && !flow->is_approved)))
        return fail(err, -EACCES, "the policy or a secret has changed for %s:%u; connect again",
                    flow->host.name, flow->port);
    return 0;
}

/* What a verdict says of a connection, in a form that outlasts a change of policy. */
typedef struct {
    json_t *record;
    char *condition; /* the text of a rule that only inspection can enforce, or NULL */
    bool must_ask;
    bool is_allowed_outright; /* by an allow rule, so that it may be dialled with no approval */
    bool has_wildcard;        /* the guest chose the name */
    Upstream *upstream;       /* if the probe has left one */
} Admission;

static void admission_free(Admission *admission) {
    json_decref(admission->record);
    free(admission->condition);
}

static int refuse_unreadable(const Flow *flow, const Admission *admission, Service service, Error *err) {
    const char *why = "it is not a web server";
    if (service == SERVICE_CLIENT_CERTIFICATE)
        why = "it wants a client certificate";
    else if (service != SERVICE_OTHER)
        why = "its certificate does not verify (see egress.ca_file in config.yaml)";
    return fail(err, -EACCES, "the rule %.250s cannot be enforced on %s:%u, as %s; %s", admission->condition,
                flow->host.name, flow->port, why,
                flow->handling == HANDLING_WEB_ONLY ? "to exempt that port, allow it with `inspect: false`"
                                                    : "keep conditions to the ports of web servers");
}

/* Returns 1 to inspect the connection, or 0 to relay it. */
static int choose(Flow *flow, Admission *admission, Error *err) {
    if (flow->handling == HANDLING_INSPECT) {
        /* A client that waits for a greeting would otherwise never learn why none comes. */
        bool may_listen = admission->condition && admission->is_allowed_outright && !port_is_web(flow->port);
        return may_listen && TRY(probe_awaits_greeting(flow))
                   ? refuse_unreadable(flow, admission, SERVICE_OTHER, err)
                   : 1;
    }
    if (flow->handling != HANDLING_RELAY && TRY(probe_expects_web(flow)))
        return 1;
    if (admission->must_ask)
        TRY(approval_ask(flow, NULL, json_pack("{sO}", "rule", json_object_get(admission->record, "rule")),
                         admission->record, err));
    if (flow->handling == HANDLING_RELAY)
        return 0;

    TRY(budget_check(flow->gateway, BUDGET_REQUESTS, 1, err));
    Service service = TRY(probe_service(flow, &admission->upstream, err));
    if (service != SERVICE_WEB && flow->handling == HANDLING_WEB_ONLY)
        return refuse_unreadable(flow, admission, service, err);

    /* A shared server shows some default certificate for a name that it does not know, and under a wildcard
     * the guest can make one up. */
    return service == SERVICE_WEB || (service == SERVICE_MISNAMED && admission->has_wildcard);
}

static int admit(Flow *flow, Admission *admission, Error *err) {
    flow->is_approved = admission->must_ask; /* so that no sweep cuts it for what it is doing already */
    flow->is_inspected = TRY(choose(flow, admission, err));
    flow->is_approved = json_object_get(admission->record, "approval");
    json_object_set_new(admission->record, "inspected", json_boolean(flow->is_inspected));
    if (!flow->is_inspected)
        return budget_begin(flow->gateway, 0, err);
    upstreams_close(&flow->upstreams);
    return 0;
}

static int carry(Flow *flow, Error *err) {
    Gateway *gateway = flow->gateway;
    const PolicyQuery attempt = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&gateway->policy, &attempt);
    if (verdict.action == ACTION_DENY) {
        _buf_ Buf cure = {};
        flow->is_denied = true;
        verdict_explain(&verdict, &attempt, &cure, &flow->denial);
        flow_record(flow, "connection", refusal_fields(&flow->denial, buf_str(&cure)), NULL);
        if (rate_limit_wait(&gateway->cheap_events) == 0)
            flow_inspect(flow, err);
        return 0;
    }

    flow->is_judged = true;
    flow->handling = handling_of(flow, &verdict);
    flow->is_inspected = flow->handling == HANDLING_INSPECT;
    PatternKind kind = verdict.rule->pattern.kind;
    _cleanup_(admission_free) Admission admission = {
        .record = json_pack("{ss, so}", "verdict", "allow", "rule", audit_text(str_from(verdict.rule->text))),
        .condition = verdict.condition ? xstrdup(verdict.condition->text) : NULL,
        .must_ask = verdict.action == ACTION_ASK,
        .is_allowed_outright = verdict.rule->action == ACTION_ALLOW,
        .has_wildcard = kind == PATTERN_ANY || kind == PATTERN_SUBDOMAINS,
    };
    int r = admit(flow, &admission, err);
    if (r == -EACCES) {
        upstreams_close(&flow->upstreams);
        return refuse_connection(flow, json_object_get(admission.record, "approval"), err);
    }
    TRY(r);
    TRY(flow_record(flow, "connection", json_incref(admission.record), err));
    return flow->is_inspected ? flow_inspect(flow, err) : flow_relay(flow, admission.upstream, err);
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
            dns_serve_tcp(&flow);
        else
            judge(&flow);
    }
    conn_close(&flow.guest);
    matcher_free(&flow.matcher);
}
