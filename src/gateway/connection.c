/* All of the guest's TCP is redirected to one listener. The address that the guest dialled is one that the
 * gateway's name server handed out, so it gives the host name. The policy is applied to that name and the
 * port.
 *
 * An allowed connection is inspected if a rule or a secret needs that, or if the port turns out to have a
 * web server (probe.h). Otherwise it is relayed. Either way its audit record is written before any of the
 * guest's bytes leave.
 *
 * An inspected connection goes to the handler of its protocol (protocols.h). So does a refused one, only so
 * that the client is told why. */
#include "gateway/connection.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

#include "base/alloc.h"
#include "gateway/approval.h"
#include "gateway/budget.h"
#include "gateway/dns/name_table.h"
#include "gateway/dns/server.h"
#include "gateway/probe.h"
#include "gateway/protocols.h"
#include "gateway/session.h"
#include "gateway/ssh/proxy.h"
#include "gateway/tunnel.h"
#include "protocol/audit_record.h"
#include "protocol/guest.h"

/* How long to wait for a ClientHello before dialling. The server may be the one to speak first. */
#define HELLO_WAIT (2 * SEC)

enum {
    SSH_PORT = 22,
    DNS_PORT = 53,
};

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

static Protocol protocol_of(const Flow *flow, bool counts_retired) {
    return credentials_protocol(&flow->gateway->credentials, &flow->gateway->policy, &flow->host, flow->port,
                                counts_retired);
}

static Handling handling_of(const Flow *flow, const Verdict *verdict) {
    if (verdict->inspection)
        return verdict->inspection == INSPECT_YES ? HANDLING_INSPECT : HANDLING_RELAY;
    if (protocol_of(flow, false) != PROTOCOL_HTTP ||
        credentials_need_inspection(&flow->gateway->credentials, &flow->gateway->policy, &flow->host,
                                    flow->port))
        return HANDLING_INSPECT;
    if (!verdict->condition)
        return HANDLING_PROBE;

    /* A rule with conditions rules out relaying. Under `ask`, do not probe either, because the probe would
     * reach the server before anyone had approved. */
    return verdict->action == ACTION_ASK ? HANDLING_INSPECT : HANDLING_WEB_ONLY;
}

/* Fails if the policy now denies the connection, or wants a relayed one handled more strictly. */
static int recheck(void *subject, Error *err) {
    Flow *flow = subject;
    const PolicyQuery query = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&flow->gateway->policy, &query);
    TRY(upstream_pool_check(&flow->upstreams, err));
    if (!flow->is_allowed || flow->is_denied)
        return 0;
    if (verdict.action == ACTION_DENY)
        return verdict_explain(&verdict, &query, NULL, err);
    if (!flow->is_inspected && (handling_of(flow, &verdict) > flow->handling ||
                                (verdict.action == ACTION_ASK && !flow->is_approved)))
        return fail(err, -EACCES, "the policy or a secret has changed for %s:%u; connect again",
                    flow->host.name, flow->port);
    return flow->session ? session_recheck(flow->session, err) : 0;
}

/* A copy of what is needed from the Verdict, since the policy may be replaced while the flow yields. */
typedef struct {
    json_t *record;
    char *condition;  /* the text of a rule that only inspection can enforce, or NULL */
    bool may_sign_in; /* that rule could be enforced with an SSH key or a database's password */
    bool must_ask;
    bool is_allowed_outright; /* by an allow rule, so it may be dialled without approval */
    bool has_wildcard;        /* the guest chose the name */
    Upstream *upstream;       /* a connection that the probe left open, or NULL */
} Decision;

static void decision_free(Decision *decision) {
    json_decref(decision->record);
    free(decision->condition);
}

static int refuse_unenforceable(const Flow *flow, const Decision *decision, ServerKind server, Error *err) {
    const char *why = decision->may_sign_in
                          ? "it is not a web server, and the gateway has no secret to sign in with there"
                          : "it is not a web server";
    if (server == SERVER_CLIENT_CERTIFICATE)
        why = "it wants a client certificate";
    else if (server != SERVER_OTHER)
        why = "its certificate does not verify (see egress.ca_file in config.yaml)";
    return fail(err, -EACCES, "the rule %.250s cannot be enforced on %s:%u, as %s; %s", decision->condition,
                flow->host.name, flow->port, why,
                flow->handling == HANDLING_WEB_ONLY ? "to exempt that port, allow it with `inspect: false`"
                : decision->may_sign_in             ? "give the sandbox one, or remove the rule's conditions"
                                                    : "keep conditions to the ports of web servers");
}

/* Returns 1 to inspect the connection, or 0 to relay it. */
static int choose_inspection(Flow *flow, Decision *decision, Error *err) {
    if (flow->protocol != PROTOCOL_HTTP) {
        json_object_set_new(decision->record, "protocol", json_string(protocol_names[flow->protocol]));
        return 1;
    }
    if (decision->may_sign_in && protocol_of(flow, true) != PROTOCOL_HTTP)
        return refuse_unenforceable(flow, decision, SERVER_OTHER, err);
    if (flow->handling == HANDLING_INSPECT) {
        /* If the server is meant to speak first, the client would wait forever and never learn why. */
        bool may_listen = decision->condition && decision->is_allowed_outright && !port_is_web(flow->port);
        return may_listen && TRY(probe_awaits_greeting(flow))
                   ? refuse_unenforceable(flow, decision, SERVER_OTHER, err)
                   : 1;
    }
    if (flow->handling != HANDLING_RELAY && TRY(probe_expects_web(flow)))
        return 1;
    if (decision->must_ask)
        TRY(approval_ask(flow, NULL, json_pack("{sO}", "rule", json_object_get(decision->record, "rule")),
                         decision->record, err));
    if (flow->handling == HANDLING_RELAY)
        return 0;

    TRY(budget_check(flow->gateway, BUDGET_REQUESTS, 1, err));
    ServerKind server = TRY(probe_server(flow, &decision->upstream, err));
    if (server != SERVER_WEB && flow->handling == HANDLING_WEB_ONLY)
        return refuse_unenforceable(flow, decision, server, err);

    /* A shared server presents a default certificate for a name that it does not know. Under a wildcard
     * rule the guest could make up such a name to avoid inspection. */
    return server == SERVER_WEB || (server == SERVER_WRONG_NAME && decision->has_wildcard);
}

/* Chooses between inspecting and relaying, and completes the audit record. -EACCES is a refusal. */
static int admit(Flow *flow, Decision *decision, Error *err) {
    flow->is_approved = decision->must_ask; /* so that recheck() does not cancel it while it waits */
    flow->is_inspected = TRY(choose_inspection(flow, decision, err));
    flow->is_approved = json_object_get(decision->record, "approval");
    json_object_set_new(decision->record, "inspected", json_boolean(flow->is_inspected));
    if (!flow->is_inspected)
        return budget_begin(flow->gateway, 0, err);
    upstream_pool_close(&flow->upstreams);
    return 0;
}

/* A secret that has been withdrawn still shows which protocol the client speaks. */
static void explain_refusal(Flow *flow) {
    if (rate_limit_wait(&flow->gateway->cheap_events) == 0)
        protocol_handlers[protocol_of(flow, true)].refuse(flow);
}

/* Records the refusal of a connection that the policy itself allows, and explains it to the client.
 * `approval` may be NULL. */
static int refuse_connection(Flow *flow, json_t *approval, const Error *why) {
    json_t *fields = refusal_fields(why, STR(""));
    json_object_set(fields, "approval", approval);
    flow_record(flow, "connection", fields, NULL);
    flow->is_denied = flow->refuses_all = true;
    flow->denial = *why;
    if (buf_len(&flow->guest.in) == 0)
        explain_refusal(flow);
    return 0;
}

/* Copies bytes both ways, and checks only the name in a TLS handshake and that the client does not speak
 * HTTP. Dials if `upstream` is NULL. */
static int relay(Flow *flow, Upstream *upstream, Error *err) {
    bool is_exempt = flow->handling == HANDLING_RELAY;
    RequestLine first_line = {};
    Tunnel tunnel = {.flow = flow,
                     .checks_name = !host_is_address(&flow->host, &(Address){}),
                     .expects_tls = is_exempt || port_is_web(flow->port),
                     .first_line = is_exempt ? NULL : &first_line};
    for (usec_t deadline = after(HELLO_WAIT);
         is_exempt && tunnel.checks_name && conn_fill(&flow->guest, deadline) > 0;)
        TRY(tunnel_check_name(&tunnel, err));

    int r = upstream ? 0 : upstream_dial(&flow->upstreams, &upstream, err);
    if (r == -EACCES)
        return refuse_connection(flow, NULL, err);
    TRY(r);
    return tunnel_run(&tunnel, &upstream->conn, err);
}

static int handle(Flow *flow, Error *err) {
    Gateway *gateway = flow->gateway;
    const PolicyQuery query = {&flow->host, flow->port};
    Verdict verdict = policy_judge(&gateway->policy, &query);
    if (verdict.action == ACTION_DENY) {
        _buf_ Buf missing_rule = {};
        flow->is_denied = true;
        verdict_explain(&verdict, &query, &missing_rule, &flow->denial);
        flow_record(flow, "connection", refusal_fields(&flow->denial, buf_str(&missing_rule)), NULL);
        explain_refusal(flow);
        return 0;
    }

    flow->is_allowed = true;
    flow->handling = handling_of(flow, &verdict);
    flow->is_inspected = flow->handling == HANDLING_INSPECT;
    flow->protocol = flow->is_inspected ? protocol_of(flow, false) : PROTOCOL_HTTP;
    PatternKind kind = verdict.rule->pattern.kind;
    _cleanup_(decision_free) Decision decision = {
        .record = json_pack("{ss, so}", "verdict", "allow", "rule", audit_text(str_from(verdict.rule->text))),
        .condition = verdict.condition ? xstrdup(verdict.condition->text) : NULL,
        .may_sign_in = verdict.condition &&
                       (rule_needs_sign_in(verdict.condition) || verdict.condition->repositories.count),
        .must_ask = verdict.action == ACTION_ASK,
        .is_allowed_outright = verdict.rule->action == ACTION_ALLOW,
        .has_wildcard = kind == PATTERN_ANY || kind == PATTERN_SUBDOMAINS,
    };
    int r = admit(flow, &decision, err);
    if (r == -EACCES) {
        upstream_pool_close(&flow->upstreams);
        return refuse_connection(flow, json_object_get(decision.record, "approval"), err);
    }
    TRY(r);
    TRY(flow_record(flow, "connection", json_incref(decision.record), err));
    return flow->is_inspected ? protocol_handlers[flow->protocol].serve(flow, err)
                              : relay(flow, decision.upstream, err);
}

/* Upstreams are closed on this fiber, so that they are gone by the time in_flight_recheck() returns. */
static int run(void *flow, Error *err) {
    int r = handle(flow, err);
    upstream_pool_close(&((Flow *)flow)->upstreams);
    return r;
}

static void run_in_flight(Flow *flow) {
    Error err = {};
    flow->upstreams = (UpstreamPool){flow->gateway, &flow->host, flow->port, &flow->guest};
    flow->in_flight = (InFlight){.run = run, .check = recheck, .subject = flow};
    int r = in_flight_run(&flow->gateway->in_flight, &flow->in_flight, &err);
    if (r < 0 && r != -ECANCELED)
        flow_record(flow, "connection",
                    r == -EACCES ? refusal_fields(&err, STR("")) : json_pack("{ss}", "error", err.message),
                    NULL);
}

void connection_serve(void *gateway, int fd) {
    Flow flow = {.gateway = gateway, .guest = {.fd = fd}};
    tcp_tune(fd);
    if (find_destination(&flow) == 0) {
        if (flow.port == DNS_PORT && streq(flow.host.name, GATEWAY_ADDRESS))
            dns_serve_tcp(&flow);
        else if (flow.port == SSH_PORT && streq(flow.host.name, GATEWAY_ADDRESS))
            ssh_proxy_show_host_key(&flow);
        else
            run_in_flight(&flow);
    }
    conn_close(&flow.guest);
    matcher_free(&flow.matcher);
}
