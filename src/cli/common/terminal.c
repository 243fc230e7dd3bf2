#include "cli/common/terminal.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/signals.h"
#include "cli/common/stdio.h"
#include "crypto/primitives.h"
#include "http/websocket.h"

typedef struct {
    Session *session;
    WebSocket socket;
    int resizes;
    bool is_raw, input_ended;
    struct termios normal;
} Terminal;

static void restore_modes(Terminal *terminal) {
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->normal);
    terminal->is_raw = false;
}

static void terminal_free(Terminal *terminal) {
    restore_modes(terminal);
    websocket_free(&terminal->socket);
    fd_close(&terminal->resizes);
}

static json_t *own_size(void) {
    struct winsize size = {};
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0)
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row && size.ws_col ? json_pack("{si, si}", "rows", size.ws_row, "columns", size.ws_col)
                                      : json_object();
}

static void pass_keys(void *argument) {
    Terminal *terminal = argument;
    _buf_ Buf keys = {};
    for (int n = 1; n > 0 && !terminal->input_ended; buf_clear(&keys)) {
        n = stdio_read(STDIN_FILENO, 16 * KIB, &keys);
        terminal->input_ended = n == 0;
        if (n >= 0 && websocket_send(&terminal->socket, false, n > 0 ? buf_str(&keys) : STR("\x04")) < 0)
            return;
    }
}

static void pass_resizes(void *argument) {
    Terminal *terminal = argument;
    while (websocket_send_json(&terminal->socket, json_pack("{so}", "resize", own_size())) == 0 &&
           fd_wait(terminal->resizes, POLLIN, NEVER) == 0)
        signals_read(terminal->resizes);
}

static int open_socket(Terminal *terminal, ApiClient *client, Error *err) {
    char nonce[16];
    _buf_ Buf key = {};
    _free_ char *path = api_path("/v1/sandboxes/{}/terminal", terminal->session->sandbox);
    _head_ HttpHead request = {.method = STR("GET"), .target = str_from(path)};
    random_fill(nonce, sizeof(nonce));
    base64_encode(&key, (Str){nonce, sizeof(nonce)});
    websocket_set_upgrade_fields(&request);
    http_add_field(&request, STR("Sec-WebSocket-Key"), buf_str(&key));
    http_add_field(&request, STR("Sec-WebSocket-Version"), STR("13"));
    TRY(client_begin(client, &request, err));
    TRY(client_await_response(client, err));
    websocket_free(&terminal->socket);
    websocket_start(&terminal->socket, &client->conn, true);
    return 0;
}

/* Returns the exit status, or SESSION_RUNNING. */
static int on_text(Terminal *terminal, Str text, FiberGroup *input, Error *err) {
    json_auto_t *event = NULL;
    TRY(json_parse_object(text, &event, err));
    if (streq(json_text(event, "event"), "started")) {
        fiber_spawn(input, pass_keys, terminal);
        fiber_spawn(input, pass_resizes, terminal);
    } else if (!streq(json_text(event, "event"), "gap")) {
        restore_modes(terminal);
    }
    TRY(client_check_event(event, err));
    return session_on_event(terminal->session, event, err);
}

/* Consumes `first`. */
static int run_connection(Terminal *terminal, ApiClient *client, json_t *first, Error *err) {
    json_auto_t *owned = first;
    _group_ FiberGroup input = {};
    TRY(open_socket(terminal, client, err));
    websocket_send_json(&terminal->socket, TAKE(owned));

    int status = SESSION_RUNNING;
    while (status == SESSION_RUNNING) {
        bool is_text;
        Str message;
        int r = websocket_receive(&terminal->socket, &is_text, &message, NEVER);
        if (r <= 0)
            return client_connection_lost(r, err);
        terminal->session->offset += is_text ? 0 : message.len;
        status =
            is_text ? on_text(terminal, message, &input, err) : session_show(STDOUT_FILENO, message, err);
    }
    return status;
}

int session_terminal(Session *session, ApiClient *client, json_t *request, Error *err) {
    _cleanup_(terminal_free) Terminal terminal = {.session = session, .resizes = SIGNALS_OPEN(SIGWINCH)};
    terminal.is_raw = tcgetattr(STDIN_FILENO, &terminal.normal) == 0;
    struct termios raw = terminal.normal;
    cfmakeraw(&raw);
    if (terminal.is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);

    session->passes_stdin = false; /* the WebSocket carries it */
    json_object_set_new(request, "terminal", own_size());
    int r = run_connection(&terminal, client, request, err);
    while (r == -ECONNRESET && session->pid[0] && (r = client_reconnect(client, err)) == 0)
        r = run_connection(&terminal, client,
                           json_pack("{sI, sI, sb}", "pid", strtoll(session->pid, NULL, 10), "offset",
                                     (json_int_t)session->offset, "own", true),
                           err);
    return r;
}
