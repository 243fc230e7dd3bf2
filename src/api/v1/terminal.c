/* A terminal over WebSocket. Binary messages are its bytes, and text messages are JSON. */
#include "api/v1/commands.h"
#include "api/v1/v1.h"
#include "http/websocket.h"
#include "sandbox/lifecycle.h"

#define FIRST_MESSAGE_TIMEOUT (30 * SEC)

typedef struct {
    Sandbox *sandbox;
    WebSocket socket;
    Command command;
    Call keyboard;
    FiberGroup directions;
    int result;
    Error *err;
} Terminal;

static void terminal_free(Terminal *terminal) {
    fiber_group_stop(&terminal->directions);
    call_close(&terminal->keyboard);
    command_close(&terminal->command);
    websocket_free(&terminal->socket);
    sandbox_unref(terminal->sandbox);
}

/* The first message is a command to start, or {"pid", "offset"} to carry on with one. */
static int open_command(Terminal *terminal, Error *err) {
    bool is_text;
    Str text;
    json_auto_t *first = NULL;
    if (websocket_receive(&terminal->socket, &is_text, &text, after(FIRST_MESSAGE_TIMEOUT)) <= 0 || !is_text)
        return fail(err, -EINVAL, "no command came; send one as the first message, in JSON");
    TRY(json_parse_object(text, &first, err));
    TRY(sandbox_wake(terminal->sandbox, err)); /* again, as that message may have been long in coming */

    if (json_object_get(first, "pid")) {
        json_int_t pid, offset = 0;
        int own = false;
        TRY(json_extract(first, err, "{sI, s?I, s?b !}", "pid", &pid, "offset", &offset, "own", &own));
        return command_attach(terminal->sandbox, (uint64_t)pid, (uint64_t)offset,
                              FLAG_FOLLOW | (own ? FLAG_OWN : 0), &terminal->command, err);
    }
    _command_spec_ CommandSpec spec = {};
    json_object_update_missing_new(first, json_pack("{s{}}", "terminal"));
    TRY(v1_parse_command(first, &spec, err));
    spec.flags |= FLAG_FOLLOW;
    return command_start(terminal->sandbox, &spec, &terminal->command, err);
}

static int obey(Terminal *terminal, Str text, Error *err) {
    json_auto_t *message = NULL;
    json_t *resize = NULL;
    int signal = 0;
    TerminalSize size;
    TRY(json_parse_object(text, &message, err));
    TRY(json_extract(message, err, "{s?o, s?i !}", "resize", &resize, "signal", &signal));
    TRY(resize ? v1_parse_terminal_size(resize, &size, err) : 0);
    TRY(signal ? v1_check_signal(signal, err) : 0);

    /* The command may just have ended, which the other direction will report. */
    if (resize)
        command_resize(terminal->sandbox, terminal->command.pid, size, NULL);
    if (signal)
        command_signal(terminal->sandbox, terminal->command.pid, signal, NULL);
    return 0;
}

static int pass_input(Terminal *terminal, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, terminal->command.pid);
    TRY(call_open(&terminal->sandbox->machine.channel, REQ_STDIN, buf_str(&fields), &terminal->keyboard,
                  err));
    bool is_text;
    for (Str message; TRY(websocket_receive(&terminal->socket, &is_text, &message, NEVER));)
        TRY(is_text ? obey(terminal, message, err) : call_send(&terminal->keyboard, MSG_DATA, message, err));
    return 0;
}

/* Returns 1 while more is to come. */
static int pass_event(Terminal *terminal, Error *err) {
    CommandEvent event;
    int more = TRY(command_next(&terminal->command, &event, err));
    TRY(event.data.len
            ? websocket_send(&terminal->socket, false, event.data)
            : websocket_send_json(&terminal->socket, v1_describe_event(&terminal->command, &event)));
    return more;
}

static void finish(Terminal *terminal, int result, const Error *why) {
    if (result != -ECANCELED) {
        terminal->result = result;
        *terminal->err = *why;
    }
    fiber_group_cancel(&terminal->directions);
}

static void run_input(void *terminal) {
    Error why = {};
    finish(terminal, pass_input(terminal, &why), &why);
}

static void run_output(void *terminal) {
    Error why = {};
    int r;
    while ((r = pass_event(terminal, &why)) > 0) {
    }
    finish(terminal, r, &why);
}

static int converse(Terminal *terminal, Error *err) {
    TRY(open_command(terminal, err));
    TRY(pass_event(terminal, err));
    fiber_spawn(&terminal->directions, run_input, terminal);
    fiber_spawn(&terminal->directions, run_output, terminal);
    int r = fiber_group_wait_below(&terminal->directions, 1, NEVER);
    fiber_group_stop(&terminal->directions);
    return r ?: terminal->result;
}

int v1_terminal(Request *request, Error *err) {
    _cleanup_(terminal_free) Terminal terminal = {.err = err};
    TRY(request_running_sandbox(request, &terminal.sandbox, err));
    TRY(request_accept_websocket(request, err));
    websocket_start(&terminal.socket, &request->client->conn, false);
    int r = converse(&terminal, err);
    if (r == -ECANCELED || request->node->stopping)
        return -ECANCELED;
    if (r < 0)
        TRY(websocket_send_json(&terminal.socket, error_event(r, err)));
    return websocket_close(&terminal.socket);
}
