/* An address lookup never leaves the host. It is answered from the name table, even for a denied name, so
 * that the connection which follows can be refused with a reason.
 *
 * SRV, TXT and MX records cannot be made up, so those lookups go to the dialer. The name in such a query is
 * data that the guest chose, and is treated like a request: the policy must allow it, the budget pays for it,
 * and it is in the audit log before it leaves. A refused lookup gets an answer with no records, as does every
 * other type, because that is what makes clients fall back to an address. */
#include "gateway/dns/server.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "gateway/budget.h"
#include "gateway/dns/message.h"
#include "gateway/dns/name_table.h"
#include "policy/lookup.h"
#include "protocol/startup.h"

#define TCP_IDLE (30 * SEC)
#define LOOKUP_TIMEOUT (1 * MINUTE)

enum {
    MAX_DATAGRAM = 1232,
    MAX_PENDING_LOOKUPS = 32, /* well below what the dialer serves at once, so connections never wait */
    QUERY_HEADER_SIZE = 12,
};

static size_t n_pending_lookups;

/* Consumes `fields`, which may be NULL. */
static int log_lookup(Gateway *gateway, const DnsQuery *query, json_t *fields) {
    AuditRecord record = audit_record_begin("lookup");
    audit_record_text(&record, "host", str_from(query->host.name));
    if (query->type != DNS_TYPE_A)
        audit_record_text(&record, "type", str_from(record_type_name(query->type)));
    audit_record_fields(&record, fields);
    return audit_writer_write(&gateway->audit, &record);
}

static DnsCode find_address(Gateway *gateway, const DnsQuery *query, Buf *records) {
    Address address;
    if (log_lookup(gateway, query, NULL) < 0 || name_table_assign(gateway->names, &query->host, &address) < 0)
        return DNS_SERVER_FAILURE;
    buf_put_uint(records, 4, 2);
    buf_append(records, (Str){(const char *)&address.bytes[12], 4});
    return DNS_OK;
}

/* apt asks for _http._tcp.HOST, and would then send HOST's requests to the target's name. The gateway refuses
 * a request whose names disagree, so for HTTP the only answer that works is none. */
static bool wants_real_records(const DnsQuery *query) {
    bool is_for_http = query->type == RECORD_SRV && strncmp(query->host.name, "_http", 5) == 0;
    return query->code == DNS_OK && record_type_name(query->type) && !is_for_http;
}

static int authorize_lookup(Gateway *gateway, const DnsQuery *query, Error *err) {
    const Rule *rule;
    uint64_t size = QUERY_HEADER_SIZE + query->question.len;
    TRY(policy_check_lookup(&gateway->policy, &query->host, query->type, &rule, err));
    json_auto_t *fields = json_pack("{ss, so}", "verdict", "allow", "rule", audit_text(str_from(rule->text)));
    TRY(budget_begin(gateway, size, err));
    TRY(budget_spend(gateway, BUDGET_UPLOAD, size, err));
    int r = log_lookup(gateway, query, TAKE(fields));
    return r < 0 ? fail(err, -EIO, "nothing leaves while the audit log cannot be written: %s", error_text(r))
                 : 0;
}

/* The first call keeps a lookup that the host would never make from being charged and logged as allowed.
 * The policy may change while the record is written, but the dialer gets a new policy first and checks
 * again. */
static int ask_dialer(Gateway *gateway, const DnsQuery *query, Buf *records, Error *err) {
    _message_ Message reply = {};
    TRY(rpc_call(gateway->dialer, "lookup.available", &(Message){}, NULL, LOOKUP_TIMEOUT, err));
    TRY(authorize_lookup(gateway, query, err));
    Message request = {.body = json_pack("{ss, si}", "name", query->host.name, "type", query->type)};
    TRY(rpc_call(gateway->dialer, "lookup", &request, &reply, LOOKUP_TIMEOUT, err));
    if (base64_decode(records, str_from(json_text(reply.body, "records"))) < 0)
        return fail(err, -EBADMSG, "the dialer's answer is malformed");

    /* The query has left by now, so this is logged as a failure and not as a refusal. */
    return budget_spend(gateway, BUDGET_DOWNLOAD, buf_len(records), err) < 0 ? -EDQUOT : 0;
}

static DnsCode find_records(Gateway *gateway, const DnsQuery *query, Buf *records) {
    Error err = {};
    int r = ++n_pending_lookups > MAX_PENDING_LOOKUPS
                ? fail(&err, -EAGAIN, "%d lookups are waiting for an answer already; try again",
                       MAX_PENDING_LOOKUPS)
                : ask_dialer(gateway, query, records, &err);
    n_pending_lookups--;
    if (r >= 0)
        return DNS_OK;

    buf_clear(records);
    if (r == -ENOENT)
        return DNS_NO_SUCH_NAME;
    if (r != -ECANCELED)
        log_lookup(gateway, query,
                   r == -EACCES ? json_pack("{ss, ss}", "verdict", "deny", "reason", err.message)
                                : json_pack("{ss}", "error", err.message));
    return r == -EACCES ? DNS_OK : DNS_SERVER_FAILURE;
}

static void answer(Gateway *gateway, DnsQuery query, size_t limit, Buf *out) {
    _buf_ Buf records = {};
    if (wants_real_records(&query))
        query.code = find_records(gateway, &query, &records);
    else if (query.code == DNS_OK && query.type == DNS_TYPE_A)
        query.code = find_address(gateway, &query, &records);
    dns_write_answer(out, &query, buf_str(&records), limit);
}

typedef struct {
    Gateway *gateway;
    struct sockaddr_in peer;
    DnsQuery query;
    char message[MAX_DATAGRAM];
} Datagram;

static void answer_datagram(void *argument) {
    _free_ Datagram *datagram = argument;
    _buf_ Buf out = {};
    answer(datagram->gateway, datagram->query, DNS_MAX_UDP_ANSWER, &out);
    sendto(STARTUP_FD_DNS, buf_str(&out).ptr, buf_len(&out), 0, (struct sockaddr *)&datagram->peer,
           sizeof(datagram->peer));
}

/* A lookup that leaves the host gets a fiber of its own, so that a slow name server holds up no other. */
void dns_serve_udp(void *context) {
    Gateway *gateway = context;
    _group_ FiberGroup lookups = {};
    while (fd_wait(STARTUP_FD_DNS, POLLIN, NEVER) == 0) {
        _free_ Datagram *datagram = NEW(Datagram);
        datagram->gateway = gateway;
        ssize_t n = recvfrom(STARTUP_FD_DNS, datagram->message, sizeof(datagram->message), 0,
                             (struct sockaddr *)&datagram->peer, &(socklen_t){sizeof(datagram->peer)});
        if (n <= 0 || rate_limit_wait(&gateway->cheap_events) < 0 ||
            dns_parse_query((Str){datagram->message, (size_t)n}, &datagram->query) < 0)
            continue;
        if (wants_real_records(&datagram->query))
            fiber_spawn(&lookups, answer_datagram, TAKE(datagram));
        else
            answer_datagram(TAKE(datagram));
    }
}

/* RFC 1035 §4.2.2. Returns 0 once the guest has closed the connection. */
static int answer_next(Gateway *gateway, Conn *guest) {
    Reader reader = {.rest = buf_str(&guest->in)};
    Str message = read_bytes(&reader, read_u16(&reader));
    if (reader.failed)
        return conn_fill(guest, after(TCP_IDLE));

    DnsQuery query;
    _buf_ Buf reply = {}, out = {};
    TRY(rate_limit_wait(&gateway->cheap_events));
    TRY(dns_parse_query(message, &query));
    answer(gateway, query, DNS_MAX_TCP_ANSWER, &reply);
    buf_consume(&guest->in, 2 + message.len);
    buf_put_uint(&out, buf_len(&reply), 2);
    buf_append(&out, buf_str(&reply));
    TRY(conn_write(guest, buf_str(&out), after(TCP_IDLE)));
    return 1;
}

void dns_serve_tcp(Flow *flow) {
    while (answer_next(flow->gateway, &flow->guest) > 0) {
    }
}
