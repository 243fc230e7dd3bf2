/* What a client sends after the handshake. */
#include "fuzz.h"

#include <unistd.h>

#include "async/socket.h"
#include "http/websocket.h"

static void fuzz(Str input) {
    int ends[2];
    int r = unix_pair(ends);
    assert(r == 0);
    shutdown(ends[1], SHUT_WR);
    _conn_ Conn conn = {.fd = ends[0]};
    buf_append(&conn.in, input);

    _websocket_ WebSocket socket = {};
    websocket_start(&socket, &conn, false);
    bool is_text;
    for (Str message; websocket_receive(&socket, &is_text, &message, NEVER) > 0;)
        assert(message.len <= input.len && (!is_text || str_is_utf8(message)));
    close(ends[1]);
}
