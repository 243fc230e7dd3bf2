/* WebSocket messages (RFC 6455) over a Conn, on wslay. One fiber may receive while others send. */
#pragma once

#include "async/conn.h"
#include "async/fiber.h"
#include "base/json.h"
#include "http/head.h"

enum {
    WEBSOCKET_MAX_MESSAGE = 4 * MIB
};

typedef struct {
    Conn *conn;
    struct wslay_event_context *context;
    Buf out, messages;
    size_t delivered; /* how much of `messages` the caller has been given */
    Lock writing;
} WebSocket;

/* The Upgrade and Connection fields, in a request or a response. */
void websocket_set_upgrade_fields(HttpHead *head);
bool websocket_has_upgrade_fields(const HttpHead *head);

/* Appends the Sec-WebSocket-Accept that answers `key`. */
void websocket_accept_value(Str key, Buf *out);

/* Call after the handshake. Borrows `conn`. The WebSocket must not be moved in memory. */
void websocket_start(WebSocket *socket, Conn *conn, bool is_client);

/* Replaces WEBSOCKET_MAX_MESSAGE. */
void websocket_set_limit(WebSocket *socket, uint32_t max_message);

/* Returns 1 with a message that is valid until the next call, or 0 once the peer has closed. This and the
 * next three yield. */
int websocket_receive(WebSocket *socket, bool *is_text, Str *ret, usec_t deadline);
int websocket_send(WebSocket *socket, bool is_text, Str message);

/* Consumes `message`. */
int websocket_send_json(WebSocket *socket, json_t *message);

int websocket_close(WebSocket *socket);

void websocket_free(WebSocket *socket);
#define _websocket_ _cleanup_(websocket_free)
