/* A tunnel has three fibers: one for each direction, and one that ends it if the sandbox goes. The first to
 * finish cancels the others.
 *
 * For HTTP, a connection carries one request. Its head has been parsed already and is written out afresh, so
 * the guest never sees Airlock's credentials or the client's next request. Of the guest's response only the
 * status line is parsed, in order to add "Connection: close"; the rest is passed on unread. The guest is not
 * trusted, so the status line must be one that no proxy in front of the server could read in another way. */
#include "api/tunnel.h"

#include "api/port_token.h"
#include "guest_client/port.h"
#include "http/websocket.h"
#include "protocol/api_key.h"

#define BODY_STALL (10 * MINUTE)
#define HALF_CLOSED_SILENCE (10 * MINUTE)
#define DRAIN_TIME (5 * SEC)

enum {
    MAX_LINE = 8 * KIB,
    MAX_INTERIM_LINES = 256,
    MAX_HANDSHAKE = 8 * KIB,
};

typedef struct {
    Request *request;
    Call call;
    FiberGroup directions;
    bool is_raw; /* all that the client sends is for the port */
    bool status_passed, port_has_sent;
    Cond status_arrived;
    int result;
    Error *err;
} Tunnel;

static void tunnel_free(Tunnel *tunnel) {
    fiber_group_stop(&tunnel->directions);
    call_close(&tunnel->call);
}

static int relay_to_guest(Tunnel *tunnel) {
    Request *request = tunnel->request;
    Conn *client = &request->client->conn;
    _buf_ Buf out = {};
    for (int more = request->body.state != BODY_DONE; more; buf_clear(&out)) {
        Str piece;
        if ((more = TRY(http_read_piece(client, &request->body, &piece, after(BODY_STALL), NULL))))
            http_body_encode(&out, request->head.framing, piece);
        else
            http_body_encode_end(&out, request->head.framing, STR(""));
        if (buf_len(&out))
            TRY(call_write(&tunnel->call, buf_str(&out), NEVER, NULL));
    }

    /* Unless the guest has switched protocols, what follows is a further request. Behind a proxy that
     * could be another user's, so it is dropped. */
    while (buf_len(&client->in) > 0 || TRY(conn_fill(client, NEVER)) > 0) {
        while (!tunnel->status_passed)
            TRY(cond_wait(&tunnel->status_arrived, NEVER));
        if (tunnel->is_raw)
            TRY(call_write(&tunnel->call, buf_str(&client->in), NEVER, NULL));
        buf_clear(&client->in);
    }
    return tunnel->is_raw ? call_end_input(&tunnel->call, NEVER, NULL) : -ECONNRESET;
}

/* Returns 0 at the end. */
static int next_piece(Tunnel *tunnel, Str *ret) {
    int more = TRY(guest_port_read(&tunnel->call, ret, tunnel->err));
    tunnel->port_has_sent = true;
    return more;
}

static int not_http(const Tunnel *tunnel) {
    return fail(tunnel->err, ERR_PORT_CLOSED,
                "the port did not answer in HTTP; use `airlock port` for other protocols");
}

static int await_line(Tunnel *tunnel, Buf *start, Str *line, Str *rest) {
    for (Str piece; !str_cut(buf_str(start), '\n', line, rest); buf_append(start, piece))
        if (line->len > MAX_LINE || TRY(next_piece(tunnel, &piece)) == 0)
            return not_http(tunnel);
    return 0;
}

/* Returns the status, if the line is spelled in the one way that every proxy reads alike. */
static int status_of(const Tunnel *tunnel, Str line) {
    uint64_t status;
    str_strip_suffix(&line, STR("\r"));
    if ((!str_strip_prefix(&line, STR("HTTP/1.1 ")) && !str_strip_prefix(&line, STR("HTTP/1.0 "))) ||
        str_to_u64(str_head(line, 3), 999, &status) < 0 || status < 100 || str_has_control(line) ||
        (line.len > 3 && line.ptr[3] != ' '))
        return not_http(tunnel);
    return (int)status;
}

/* A line that began with a blank would continue the field that we add. */
static int check_not_folded(Tunnel *tunnel, Buf *start, Str *line, Str *rest) {
    if (rest->len == 0) {
        Str piece;
        if (TRY(next_piece(tunnel, &piece)) == 0)
            return not_http(tunnel);
        buf_append(start, piece);
        str_cut(buf_str(start), '\n', line, rest);
    }
    return str_has(STR(" \t"), rest->ptr[0]) ? not_http(tunnel) : 0;
}

/* Returns the status. Interim responses are dropped, as a proxy heeds "Connection" only in the final one. */
static int find_final_status(Tunnel *tunnel, Buf *start, Str *line, Str *rest) {
    for (size_t lines = 0; lines < MAX_INTERIM_LINES;) {
        TRY(await_line(tunnel, start, line, rest));
        int status = TRY(status_of(tunnel, *line));
        if (status >= 200 || (status == 101 && websocket_has_upgrade_fields(&tunnel->request->head)))
            return check_not_folded(tunnel, start, line, rest) ?: status;
        do {
            buf_consume(start, line->len + 1);
            TRY(await_line(tunnel, start, line, rest));
        } while (line->len > 1 && ++lines < MAX_INTERIM_LINES);
        buf_consume(start, line->len + 1);
        lines++;
    }
    return not_http(tunnel);
}

/* Adds "Connection: close" after the first line, so that no proxy in front of us reuses the connection. */
static int pass_status(Tunnel *tunnel) {
    _buf_ Buf start = {}, out = {};
    Str line, rest;
    tunnel->is_raw = TRY(find_final_status(tunnel, &start, &line, &rest)) == 101;
    buf_append(&out, line);
    buf_append(&out, tunnel->is_raw ? STR("\n") : STR("\nConnection: close\r\n"));
    buf_append(&out, rest);
    request_take_over(tunnel->request);
    tunnel->status_passed = true;
    cond_broadcast(&tunnel->status_arrived);
    return conn_write(&tunnel->request->client->conn, buf_str(&out), NEVER);
}

static int relay_to_client(Tunnel *tunnel) {
    Conn *client = &tunnel->request->client->conn;
    if (!tunnel->status_passed)
        TRY(pass_status(tunnel));
    for (Str piece; TRY(next_piece(tunnel, &piece));)
        TRY(conn_write(client, piece, NEVER));
    conn_shutdown_write(client);
    if (!tunnel->is_raw)
        return 0;

    /* Guest init says when the client's last bytes have reached the port. */
    return call_wait_done(&tunnel->call, NEVER, tunnel->err);
}

static void run_to_guest(void *argument) {
    Tunnel *tunnel = argument;

    /* After a half-close the port may still have much to send, and only a write shows that the client has
     * gone. */
    if (relay_to_guest(tunnel) == 0) {
        do
            tunnel->port_has_sent = false;
        while (fiber_sleep(HALF_CLOSED_SILENCE) == 0 && tunnel->port_has_sent);
    }
    fiber_group_cancel(&tunnel->directions);
}

/* A client that reads nothing must not keep the tunnel beyond its sandbox. */
static void end_with_sandbox(void *argument) {
    Tunnel *tunnel = argument;
    channel_wait_stopped(tunnel->call.channel);
    fiber_sleep(DRAIN_TIME);
    fiber_group_cancel(&tunnel->directions);
}

static void run_to_client(void *argument) {
    Tunnel *tunnel = argument;
    tunnel->result = relay_to_client(tunnel);
    fiber_group_cancel(&tunnel->directions);
}

static int run_tunnel(Tunnel *tunnel) {
    fiber_spawn(&tunnel->directions, run_to_guest, tunnel);
    fiber_spawn(&tunnel->directions, run_to_client, tunnel);
    fiber_spawn(&tunnel->directions, end_with_sandbox, tunnel);
    TRY(fiber_group_wait_below(&tunnel->directions, 1, NEVER));
    return tunnel->result;
}

/* A client's connection may carry many requests to one port, which get one record. */
static int connect_to_port(Tunnel *tunnel, GuestHandle *guest, uint16_t port, Error *err) {
    Client *client = tunnel->request->client;
    if (client->recorded_port != port || !streq(client->recorded_sandbox, guest_sandbox_id(guest)))
        TRY(guest_record(guest, "tunnel", json_pack("{si}", "port", port), err));
    client->recorded_port = port;
    STR_COPY(client->recorded_sandbox, str_from(guest_sandbox_id(guest)));
    return guest_connect(guest_channel(guest), port, &tunnel->call, err);
}

int tunnel_require_upgrade(const Request *request, Error *err) {
    if (!str_equal_nocase(http_field(&request->head, STR("Upgrade")), STR("tcp")))
        return fail(err, -EINVAL, "this route switches protocols; send \"Upgrade: tcp\"");
    return 0;
}

static int upgrade_and_run(Tunnel *tunnel) {
    _head_ HttpHead head = {.status = 101};
    http_add_field(&head, STR("Connection"), STR("Upgrade"));
    http_add_field(&head, STR("Upgrade"), STR("tcp"));
    tunnel->is_raw = tunnel->status_passed = true;
    request_take_over(tunnel->request);
    TRY(http_send_head(&tunnel->request->client->conn, &head, NEVER));
    return run_tunnel(tunnel);
}

int tunnel_tcp(Request *request, GuestHandle *guest, uint16_t port, Error *err) {
    _cleanup_(tunnel_free) Tunnel tunnel = {.request = request, .err = err};
    TRY(tunnel_require_upgrade(request, err));
    TRY(connect_to_port(&tunnel, guest, port, err));
    return upgrade_and_run(&tunnel);
}

int tunnel_ssh(Request *request, GuestHandle *guest, const SshStream *stream, Error *err) {
    _cleanup_(tunnel_free) Tunnel tunnel = {.request = request, .err = err};
    TRY(guest_open_ssh_stream(guest_channel(guest), stream, &tunnel.call, err));
    return upgrade_and_run(&tunnel);
}

/* Waits for the end of the guest's handshake, and leaves what follows it in `answer`. */
static int skip_handshake(Tunnel *tunnel, Buf *answer) {
    const char *end;
    for (Str piece; !(end = memmem(buf_cstr(answer), buf_len(answer), "\r\n\r\n", 4));
         buf_append(answer, piece))
        if (buf_len(answer) > MAX_HANDSHAKE || TRY(next_piece(tunnel, &piece)) == 0)
            break;
    if (!end || !str_equal(str_head(buf_str(answer), 12), STR("HTTP/1.1 101")))
        return fail(tunnel->err, ERR_PORT_CLOSED, "the sandbox refused the WebSocket; try again");
    buf_consume(answer, (size_t)(end + 4 - buf_str(answer).ptr));
    return 0;
}

int tunnel_websocket(Request *request, GuestHandle *guest, uint16_t port, Str path, Error *err) {
    _cleanup_(tunnel_free)
        Tunnel tunnel = {.request = request, .is_raw = true, .status_passed = true, .err = err};
    _head_ HttpHead head = {.method = STR("GET"), .target = path};
    _buf_ Buf handshake = {}, answer = {};
    http_add_field(&head, STR("Host"), STR("localhost"));
    websocket_set_upgrade_fields(&head);
    http_add_field(&head, STR("Sec-WebSocket-Version"), STR("13"));
    http_add_field(&head, STR("Sec-WebSocket-Key"), http_field(&request->head, STR("Sec-WebSocket-Key")));
    http_write_head(&handshake, &head);

    TRY(connect_to_port(&tunnel, guest, port, err));
    TRY(call_write(&tunnel.call, buf_str(&handshake), NEVER, err));
    TRY(skip_handshake(&tunnel, &answer));
    TRY(request_accept_websocket(request, err));
    TRY(conn_write(&request->client->conn, buf_str(&answer), NEVER));
    return run_tunnel(&tunnel);
}

static void strip_credentials(HttpHead *head, Str cookies) {
    bool wants_websocket = websocket_has_upgrade_fields(head);
    Str authorization = http_field(head, STR("Authorization"));
    http_remove_hop_by_hop(head);
    http_remove_field(head, STR(PORT_TOKEN_FIELD));
    http_remove_field(head, STR("Expect"));
    http_remove_field(head, STR("Cookie"));
    if (authorization.ptr &&
        memmem(authorization.ptr, authorization.len, " " KEY_PREFIX, strlen(KEY_PREFIX) + 1))
        http_remove_field(head, STR("Authorization"));
    if (cookies.len)
        http_add_field(head, STR("Cookie"), cookies);
    if (wants_websocket)
        websocket_set_upgrade_fields(head);
    else
        http_add_field(head, STR("Connection"), STR("close"));
}

int tunnel_http(Request *request, GuestHandle *guest, uint16_t port, Str cookies, Error *err) {
    _cleanup_(tunnel_free) Tunnel tunnel = {.request = request, .err = err};
    _buf_ Buf head = {};
    TRY(guest_wake(guest, err));
    TRY(connect_to_port(&tunnel, guest, port, err));
    TRY(request_continue(request));
    strip_credentials(&request->head, cookies);
    http_write_head(&head, &request->head);
    TRY(call_write(&tunnel.call, buf_str(&head), NEVER, err));
    return run_tunnel(&tunnel);
}
