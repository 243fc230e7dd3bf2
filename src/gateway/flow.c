/* A connection from the guest, up to the choice between refusing, relaying and inspecting it. */
#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

#include "base/alloc.h"
#include "base/relay.h"
#include "gateway/gateway.h"
#include "gateway/names.h"
#include "wire/audit.h"
#include "wire/guest.h"

#define DIAL_TIMEOUT (2 * MINUTE)
#define FIRST_BYTE_TIMEOUT (5 * MINUTE)

/* A denied client may be waiting for the server to speak first, so it is not kept long. */
#define DENIED_FIRST_BYTE_TIMEOUT (10 * SEC)

enum {
    DNS_PORT = 53,
    TLS_HANDSHAKE_RECORD = 0x16,
};

int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err) {
    json_t *record = json_pack("{ss, si}", "host", flow->host.name, "port", flow->port);
    int r = json_object_update_new(record, fields) < 0
                ? -EINVAL
                : audit_append(flow->gateway->audit, kind, json_incref(record));
    json_decref(record);
    return r < 0 ? fail(err, -EIO, "nothing leaves while the audit log cannot be written: %s", strerror(-r))
                 : 0;
}

int flow_dial(const Flow *flow, Error *err) {
    _message_ Message reply = {};
    Message request = {.body = json_pack("{so}", "to", json_sprintf("%s:%u", flow->host.name, flow->port))};
    TRY(rpc_call(flow->gateway->dialer, "dial", &request, &reply, DIAL_TIMEOUT, err));
    int fd = message_take_fd(&reply, 0);
    return fd < 0 ? fail_code(err, fd, "the dialer sent no socket") : fd;
}

void flow_relay(Flow *flow, Conn *upstream) {
    uint64_t counts[2];
    relay_both_ways(&flow->guest, upstream, counts);
    flow_record(flow, "close",
                json_pack("{sI, sI}", "bytes_up", (json_int_t)counts[0], "bytes_down", (json_int_t)counts[1]),
                NULL);
}

static void record_trouble(const Flow *flow, int code, const Error *err) {
    flow_record(flow, "connection",
                code == -EACCES ? json_pack("{ss, ss}", "verdict", "deny", "reason", err->message)
                                : json_pack("{ss}", "error", err->message),
                NULL);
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

/* Takes TLS off if the guest begins with it. Returns 1 if HTTP may follow, or 0 if the guest has left. */
static int open_stream(Flow *flow, Error *err) {
    char first;
    if (fd_wait(flow->guest.fd, POLLIN, after(flow->rule ? FIRST_BYTE_TIMEOUT : DENIED_FIRST_BYTE_TIMEOUT)) <
            0 ||
        recv(flow->guest.fd, &first, 1, MSG_PEEK) <= 0)
        return 0;
    if (first == TLS_HANDSHAKE_RECORD)
        TRY(tls_accept_guest(&flow->gateway->tls, flow->gateway->vault, &flow->guest, &flow->host, err));
    else if (!is_alnum(first))
        return fail(err, -EACCES, "this port is inspected, and the client speaks neither TLS nor HTTP");
    return 1;
}

static int relay(Flow *flow, Error *err) {
    _conn_ Conn upstream = {.fd = TRY(flow_dial(flow, err))};
    flow_relay(flow, &upstream);
    return 0;
}

static int inspect(Flow *flow, Error *err) {
    if (TRY(open_stream(flow, err)) > 0)
        flow_proxy(flow);
    return 0;
}

static void judge(Flow *flow) {
    Gateway *gateway = flow->gateway;
    Verdict verdict = policy_judge(&gateway->policy, &flow->host, flow->port);
    if (!verdict.rule) {
        record_trouble(flow, policy_explain_denial(&flow->host, flow->port, &flow->denial), &flow->denial);
        if (pace_wait(&gateway->noise) == 0)
            inspect(flow, NULL); /* only to tell an HTTP client why */
        return;
    }

    Error err;
    bool inspected = verdict.inspect || credentials_cover(&gateway->credentials, &flow->host, flow->port);
    flow->rule = xstrdup(verdict.rule->text);
    int r = flow_record(
        flow, "connection",
        json_pack("{ss, ss, sb}", "verdict", "allow", "rule", flow->rule, "inspected", inspected), &err);
    if (r >= 0)
        r = inspected ? inspect(flow, &err) : relay(flow, &err);
    if (r < 0)
        record_trouble(flow, r, &err);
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
    free(flow.rule);
}
