#include "http/websocket.h"

#include <openssl/sha.h>
#include <wslay/wslay.h>

#include "crypto/primitives.h"

#define ACCEPT_GUID "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

bool websocket_has_upgrade_fields(const HttpHead *head) {
    return http_field_lists(head, STR("Connection"), STR("upgrade")) &&
           http_field_count(head, STR("Upgrade")) == 1 &&
           str_equal_nocase(http_field(head, STR("Upgrade")), STR("websocket"));
}

void websocket_set_upgrade_fields(HttpHead *head) {
    http_add_field(head, STR("Connection"), STR("Upgrade"));
    http_add_field(head, STR("Upgrade"), STR("websocket"));
}

void websocket_accept_value(Str key, Buf *out) {
    _buf_ Buf joined = {};
    unsigned char digest[SHA_DIGEST_LENGTH];
    buf_append(&joined, key);
    buf_append(&joined, STR(ACCEPT_GUID));
    SHA1((const unsigned char *)buf_str(&joined).ptr, buf_len(&joined), digest);
    base64_encode(out, (Str){(char *)digest, sizeof(digest)});
}

/* wslay works on our buffers alone, and never waits. */

static ssize_t on_read(wslay_event_context_ptr context, uint8_t *into, size_t size, int flags,
                       void *argument) {
    Buf *in = &((WebSocket *)argument)->conn->in;
    Str bytes = str_head(buf_str(in), size);
    if (bytes.len == 0) {
        wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(into, bytes.ptr, bytes.len);
    buf_consume(in, bytes.len);
    return (ssize_t)bytes.len;
}

static ssize_t on_write(wslay_event_context_ptr context, const uint8_t *bytes, size_t count, int flags,
                        void *argument) {
    buf_append(&((WebSocket *)argument)->out, (Str){(const char *)bytes, count});
    return (ssize_t)count;
}

static int on_mask(wslay_event_context_ptr context, uint8_t *mask, size_t size, void *argument) {
    random_fill(mask, size);
    return 0;
}

static void on_message(wslay_event_context_ptr context, const struct wslay_event_on_msg_recv_arg *message,
                       void *argument) {
    WebSocket *socket = argument;
    if (wslay_is_ctrl_frame(message->opcode))
        return;
    buf_put_uint(&socket->messages, message->opcode == WSLAY_TEXT_FRAME, 1);
    buf_put_blob(&socket->messages, (Str){(const char *)message->msg, message->msg_length});
}

void websocket_start(WebSocket *socket, Conn *conn, bool is_client) {
    static const struct wslay_event_callbacks callbacks = {.recv_callback = on_read,
                                                           .send_callback = on_write,
                                                           .genmask_callback = on_mask,
                                                           .on_msg_recv_callback = on_message};
    *socket = (WebSocket){.conn = conn};
    if ((is_client ? wslay_event_context_client_init
                   : wslay_event_context_server_init)(&socket->context, &callbacks, socket) != 0)
        abort();
    wslay_event_config_set_max_recv_msg_length(socket->context, WEBSOCKET_MAX_MESSAGE);
}

void websocket_set_limit(WebSocket *socket, uint32_t max_message) {
    wslay_event_config_set_max_recv_msg_length(socket->context, max_message);
}

static int flush(WebSocket *socket) {
    if (!wslay_event_want_write(socket->context))
        return 0;
    TRY(lock_acquire(&socket->writing, NEVER));
    _locked_ Lock *held = &socket->writing;
    int r = wslay_event_send(socket->context) != 0 ? -EPROTO
                                                   : conn_write(socket->conn, buf_str(&socket->out), NEVER);
    buf_clear(&socket->out);
    return r;
}

int websocket_receive(WebSocket *socket, bool *is_text, Str *ret, usec_t deadline) {
    buf_consume(&socket->messages, socket->delivered);
    socket->delivered = 0;
    while (buf_len(&socket->messages) == 0) {
        if (!wslay_event_want_read(socket->context))
            return 0;
        if (buf_len(&socket->conn->in) == 0 && TRY(conn_fill(socket->conn, deadline)) == 0)
            return -ECONNRESET;
        if (wslay_event_recv(socket->context) != 0)
            return -EPROTO;

        /* A pong, or the echo of a close. If it cannot be sent, the next read will tell. */
        if (flush(socket) == -ECANCELED)
            return -ECANCELED;
    }
    Reader reader = {.rest = buf_str(&socket->messages)};
    *is_text = read_u8(&reader);
    *ret = read_blob(&reader);
    socket->delivered = buf_len(&socket->messages) - reader.rest.len;
    return 1;
}

int websocket_send(WebSocket *socket, bool is_text, Str message) {
    const struct wslay_event_msg queued = {is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME,
                                           (const uint8_t *)message.ptr, message.len};
    return wslay_event_queue_msg(socket->context, &queued) != 0 ? -EPIPE : flush(socket);
}

int websocket_send_json(WebSocket *socket, json_t *message) {
    _buf_ Buf text = {};
    json_append(&text, message);
    json_decref(message);
    return websocket_send(socket, true, buf_str(&text));
}

int websocket_close(WebSocket *socket) {
    wslay_event_queue_close(socket->context, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0);
    return flush(socket);
}

void websocket_free(WebSocket *socket) {
    if (socket->context)
        wslay_event_context_free(socket->context);
    buf_free(&socket->out);
    buf_free(&socket->messages);
    *socket = (WebSocket){};
}
