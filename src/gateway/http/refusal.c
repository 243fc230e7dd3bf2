#include "gateway/http/refusal.h"

#include "base/alloc.h"
#include "http/url.h"

#define SAY_TIMEOUT (10 * SEC)
#define DRAIN_STALL (2 * SEC)

enum {
    SSH_DISCONNECT = 1,
    SSH_HOST_NOT_ALLOWED = 1,
    SSH_BLOCK = 8,
};

/* Many clients read the response only after they have sent the whole request. */
static void drain(HttpStream *guest) {
    for (Str piece; guest->content.read(&guest->content, &piece, after(DRAIN_STALL), NULL) > 0;) {
    }
}

void refusal_respond(Exchange *exchange, unsigned status, const Error *why) {
    const HttpHead *request = exchange->request;
    _head_ HttpHead head = {.status = status};
    _buf_ Buf body = {}, message = {};
    _free_ char *text = xasprintf("airlock: %s", why->message);
    http_add_field(&head, STR("Connection"), STR("close"));

    /* git shows nothing of a failed POST but its status. */
    if (status == 403 && exchange->push.wants_report && exchange->push.refs.count > 0) {
        head.status = 200;
        http_add_field(&head, STR("Content-Type"), STR("application/x-git-receive-pack-result"));
        git_write_refusal(&body, &exchange->push, why->message);
        drain(exchange->guest);
    } else if (http_is_grpc(request)) {
        url_encode(&message, str_from(text));
        http_add_field(&head, STR("Content-Type"), STR("application/grpc"));
        http_add_field(&head, STR("grpc-status"),
                       status == 403 ? STR("7") : STR("14")); /* denied; unavailable */
        http_add_field(&head, STR("grpc-message"), buf_str(&message));
    } else {
        http_add_field(&head, STR("Content-Type"), STR("text/plain; charset=utf-8"));
        if (!str_equal(request->method, STR("HEAD")))
            buf_printf(&body, "%s\n", text);
    }
    if (http_stream_respond(exchange->guest, &head, buf_str(&body)) == 0)
        drain(exchange->guest);
}

/* RFC 4253 §6 and §11.1 */
static void put_ssh_disconnect(Buf *out, Str text) {
    size_t payload = 1 + 4 + 4 + text.len + 4,
           padding = 4 + (SSH_BLOCK - (5 + payload + 4) % SSH_BLOCK) % SSH_BLOCK;
    buf_append(out, STR("SSH-2.0-Airlock\r\n"));
    buf_put_uint(out, 1 + payload + padding, 4);
    buf_put_uint(out, padding, 1);
    buf_put_uint(out, SSH_DISCONNECT, 1);
    buf_put_uint(out, SSH_HOST_NOT_ALLOWED, 4);
    buf_put_blob(out, text);
    buf_put_blob(out, STR(""));
    buf_put_uint(out, 0, padding);
}

void refusal_write_raw(Conn *guest, const Error *why) {
    _buf_ Buf out = {};
    _free_ char *text = xasprintf("airlock: %s", why->message);
    if (str_equal(str_head(buf_str(&guest->in), 4), STR("SSH-")))
        put_ssh_disconnect(&out, str_from(text));
    else
        buf_printf(&out, "%s\r\n", text);
    conn_write(guest, buf_str(&out), after(SAY_TIMEOUT));
    conn_linger(guest);
}
