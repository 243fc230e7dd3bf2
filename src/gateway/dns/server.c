/* The guest's name server. Denied names get an address too, so that a refusal can explain itself. */
#include "gateway/dns/message.h"
#include "gateway/dns/name_table.h"
#include "gateway/flow.h"
#include "protocol/audit_record.h"
#include "protocol/startup.h"

#define TCP_IDLE (30 * SEC)

enum {
    MAX_DATAGRAM = 1232
};

static int record_lookup(Gateway *gateway, const Host *host) {
    AuditRecord record = audit_record_begin("lookup");
    audit_record_text(&record, "host", str_from(host->name));
    return audit_writer_write(&gateway->audit, &record);
}

static int answer(Gateway *gateway, Str message, Buf *out) {
    DnsQuery query;
    Address address;
    TRY(rate_limit_wait(&gateway->cheap_events));
    TRY(dns_parse_query(message, &query));

    bool has_address = query.code == DNS_OK && query.wants_ipv4;
    if (has_address && (record_lookup(gateway, &query.host) < 0 ||
                        name_table_assign(gateway->names, &query.host, &address) < 0)) {
        query.code = DNS_SERVER_FAILURE;
        has_address = false;
    }
    dns_write_answer(out, &query, has_address ? &address : NULL);
    return 0;
}

void dns_serve_udp(void *gateway) {
    while (fd_wait(STARTUP_FD_DNS, POLLIN, NEVER) == 0) {
        char message[MAX_DATAGRAM];
        struct sockaddr_in peer;
        socklen_t peer_length = sizeof(peer);
        _buf_ Buf out = {};
        ssize_t n =
            recvfrom(STARTUP_FD_DNS, message, sizeof(message), 0, (struct sockaddr *)&peer, &peer_length);
        if (n > 0 && answer(gateway, (Str){message, (size_t)n}, &out) == 0)
            sendto(STARTUP_FD_DNS, buf_str(&out).ptr, buf_len(&out), 0, (struct sockaddr *)&peer,
                   peer_length);
    }
}

/* RFC 1035 §4.2.2 */
static int answer_next(Flow *flow) {
    Reader reader = {.rest = buf_str(&flow->guest.in)};
    Str message = read_bytes(&reader, read_u16(&reader));
    if (reader.failed)
        return conn_fill(&flow->guest, after(TCP_IDLE));

    _buf_ Buf reply = {}, out = {};
    TRY(answer(flow->gateway, message, &reply));
    buf_consume(&flow->guest.in, 2 + message.len);
    buf_put_uint(&out, buf_len(&reply), 2);
    buf_append(&out, buf_str(&reply));
    TRY(conn_write(&flow->guest, buf_str(&out), after(TCP_IDLE)));
    return 1;
}

void dns_serve_tcp(Flow *flow) {
    while (answer_next(flow) > 0) {
    }
}
