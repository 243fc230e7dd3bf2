#include "guest_client/ssh.h"

#include <limits.h>

int guest_login_shell(Channel *channel, const char *user, Buf *out, Error *err) {
    _buf_ Buf fields = {}, result = {};
    field_put(&fields, TAG_USER, str_from(user));
    TRY(call_once(channel, REQ_LOGIN_SHELL, buf_str(&fields), GUEST_REPLY_TIMEOUT, &result, err));
    buf_append(out, str_head(field_get(buf_str(&result), TAG_PATH), PATH_MAX));
    return 0;
}

int guest_open_ssh_stream(Channel *channel, const SshStream *stream, Call *call, Error *err) {
    _buf_ Buf fields = {};
    MuxMessage reply;
    field_put(&fields, TAG_USER, str_from(stream->user));
    field_put_uint(&fields, TAG_PORT, stream->port);
    field_put_uint(&fields, TAG_PID, stream->listener);
    TRY(call_open(channel, stream->request, buf_str(&fields), call, err));
    TRY(call_receive(call, &reply, after(GUEST_REPLY_TIMEOUT), err));
    return reply.kind == MSG_STARTED ? 0 : call_protocol_error(err);
}
