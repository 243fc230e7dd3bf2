#include "gateway/dns/message.h"

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    HEADER_SIZE = 12,
    CLASS_IN = 1,
    MAX_LABEL = 63,
    POINTER_TO_QUESTION = 0xc00c,
    TTL = 60,
};

static DnsCode parse_question(Reader *reader, DnsQuery *query) {
    Str start = reader->rest;
    _buf_ Buf name = {};
    bool has_dot = false;
    for (uint8_t length; (length = read_u8(reader)) != 0;) {
        if (length > MAX_LABEL || buf_len(&name) + length > HOST_MAX) /* §2.3.4; covers pointers too */
            return DNS_FORMAT_ERROR;
        Str label = read_bytes(reader, length);
        has_dot |= str_has(label, '.');
        buf_append(&name, label);
        buf_append(&name, STR("."));
    }
    uint16_t type = read_u16(reader), class = read_u16(reader);
    if (reader->failed)
        return DNS_FORMAT_ERROR;

    query->question = str_head(start, start.len - reader->rest.len);
    query->type = class == CLASS_IN ? type : 0;
    return has_dot || host_parse(buf_str(&name), &query->host, NULL) < 0 ? DNS_NO_SUCH_NAME : DNS_OK;
}

int dns_parse_query(Str message, DnsQuery *ret) {
    Reader reader = {.rest = message};
    DnsQuery query = {.id = read_u16(&reader)};
    query.flags = read_u16(&reader);
    uint16_t questions = read_u16(&reader);
    read_bytes(&reader, 6);
    if (reader.failed || query.flags & FLAG_RESPONSE)
        return -EBADMSG;

    if (query.flags & FLAG_OPCODE)
        query.code = DNS_NOT_IMPLEMENTED;
    else
        query.code = questions == 1 ? parse_question(&reader, &query) : DNS_FORMAT_ERROR;
    *ret = query;
    return 0;
}

/* Returns how many there are. */
static size_t write_records(Buf *out, uint16_t type, Str records) {
    Reader reader = {.rest = records};
    for (size_t count = 0;; count++) {
        Str data = read_bytes(&reader, read_u16(&reader));
        if (reader.failed)
            return count;
        buf_put_uint(out, POINTER_TO_QUESTION, 2);
        buf_put_uint(out, type, 2);
        buf_put_uint(out, CLASS_IN, 2);
        buf_put_uint(out, TTL, 4);
        buf_put_uint(out, data.len, 2);
        buf_append(out, data);
    }
}

void dns_write_answer(Buf *out, const DnsQuery *query, Str records, size_t limit) {
    _buf_ Buf section = {};
    size_t count = write_records(&section, query->type, records);
    bool fits = HEADER_SIZE + query->question.len + buf_len(&section) <= limit;
    unsigned echoed = query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED);
    buf_put_uint(out, query->id, 2);
    buf_put_uint(
        out, FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | (fits ? 0 : FLAG_TRUNCATED) | echoed | query->code,
        2);
    buf_put_uint(out, query->question.len > 0, 2);
    buf_put_uint(out, fits ? count : 0, 2);
    buf_put_uint(out, 0, 4); /* no authority and no additional records */
    buf_append(out, query->question);
    if (fits)
        buf_move(out, &section);
}
