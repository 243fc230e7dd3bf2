/* Parses a guest's DNS queries and writes the answers: as much of RFC 1035 as that takes. No byte of a
 * guest's message is ever passed on; a lookup upstream is made afresh from the parsed name and type. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

enum {
    DNS_TYPE_A = 1,
    DNS_MAX_UDP_ANSWER = 512, /* §4.2.1; we do not offer EDNS */
    DNS_MAX_TCP_ANSWER = UINT16_MAX,
};

typedef enum {
    DNS_OK = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
} DnsCode;

typedef struct {
    uint16_t id, flags;
    Str question; /* points into the message, to be echoed */
    DnsCode code; /* unless DNS_OK, the answer is already decided and there is no `host` */
    Host host;
    uint16_t type; /* 0 unless the class is IN */
} DnsQuery;

/* Fails if the message must get no answer at all. */
int dns_parse_query(Str message, DnsQuery *ret);

/* `records` are of the query's type, each a 16-bit length and then its RDATA. If they would make the answer
 * longer than `limit`, it has none of them and is marked as truncated, so the client asks again over TCP. */
void dns_write_answer(Buf *out, const DnsQuery *query, Str records, size_t limit);
