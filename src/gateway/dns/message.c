#include "gateway/dns/message.h"

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    TYPE_A = 1,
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
    query->wants_ipv4 = type == TYPE_A && class == CLASS_IN;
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

void dns_write_answer(Buf *out, const DnsQuery *query, const Address *address) {
    unsigned echoed = query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED);
    buf_put_uint(out, query->id, 2);
    buf_put_uint(out, FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | echoed | query->code, 2);
    buf_put_uint(out, query->question.len > 0, 2);
    buf_put_uint(out, address != NULL, 2);
    buf_put_uint(out, 0, 4);
    buf_append(out, query->question);
    if (!address)
        return;
    buf_put_uint(out, POINTER_TO_QUESTION, 2);
    buf_put_uint(out, TYPE_A, 2);
    buf_put_uint(out, CLASS_IN, 2);
    buf_put_uint(out, TTL, 4);
    buf_put_uint(out, 4, 2);
    buf_append(out, (Str){(const char *)&address->bytes[12], 4});
}
