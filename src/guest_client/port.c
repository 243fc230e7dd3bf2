#include "guest_client/port.h"

int guest_connect(Channel *channel, uint16_t port, Call *call, Error *err) {
    _buf_ Buf fields = {};
    MuxMessage reply;
    field_put(&fields, TAG_USER, STR("root"));
    field_put_uint(&fields, TAG_PORT, port);
    TRY(call_open(channel, REQ_CONNECT, buf_str(&fields), call, err));
    TRY(call_receive(call, &reply, after(GUEST_REPLY_TIMEOUT), err));
    return reply.kind == MSG_STARTED ? 0 : call_protocol_error(err);
}

int guest_port_read(Call *call, Str *ret, Error *err) {
    MuxMessage message;
    TRY(call_receive(call, &message, NEVER, err));
    if (message.kind == MSG_END)
        return 0;
    if (message.kind != MSG_DATA || message.payload.len == 0)
        return call_protocol_error(err);
    *ret = message.payload;
    return 1;
}
