/* Queries from a guest. */
#include "fuzz.h"

#include "gateway/dns/message.h"

static void fuzz(Str input) {
    DnsQuery query;
    _buf_ Buf answer = {};
    if (dns_parse_query(input, &query) < 0)
        return;
    dns_write_answer(&answer, &query, query.code == DNS_OK ? &(Address){} : NULL);
    assert(buf_len(&answer) <= 512);
    assert(query.code != DNS_OK || str_is_word(str_from(query.host.name), "-_."));
}
