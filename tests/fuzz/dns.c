/* Queries from a guest, and replies from a name server. */
#include "fuzz.h"

#include "gateway/dns/message.h"
#include "outbound/records.h"

static void fuzz_reply(Str input, RecordType type) {
    _buf_ Buf records = {};
    records_parse(input, type, &records, NULL);
    assert(buf_len(&records) <= RECORDS_MAX_SIZE);
    for (Reader reader = {.rest = buf_str(&records)}; reader.rest.len > 0;) {
        read_bytes(&reader, read_u16(&reader));
        assert(!reader.failed);
    }
}

static void fuzz(Str input) {
    fuzz_reply(input, RECORD_SRV);
    fuzz_reply(input, RECORD_TXT);
    fuzz_reply(input, RECORD_MX);

    DnsQuery query;
    _buf_ Buf answer = {};
    if (dns_parse_query(input, &query) < 0)
        return;
    dns_write_answer(&answer, &query, query.code == DNS_OK ? input : STR(""), DNS_MAX_UDP_ANSWER);
    assert(buf_len(&answer) <= DNS_MAX_UDP_ANSWER);
    assert(query.code != DNS_OK || str_is_word(str_from(query.host.name), "-_."));
}
