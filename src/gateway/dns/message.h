/* Just enough of RFC 1035 to answer a guest. Nothing of its message is ever passed on. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

typedef enum {
    DNS_OK = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
} DnsCode;

typedef struct {
    uint16_t id, flags;
    Str question; /* as it came, to be echoed */
    DnsCode code; /* unless DNS_OK, the answer is already decided and there is no `host` */
    Host host;
    bool wants_ipv4;
} DnsQuery;

/* Fails if the message deserves no answer at all. */
int dns_parse_query(Str message, DnsQuery *ret);

/* With no `address`, an answer of no records. */
void dns_write_answer(Buf *out, const DnsQuery *query, const Address *address);
