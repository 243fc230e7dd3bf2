/* The routes that run commands: as a stream of JSON events, or as a terminal over a WebSocket. */
#include <signal.h>

#include "api/v1/v1.h"
#include "base/units.h"
#include "crypto/primitives.h"
#include "http/websocket.h"

#define MAX_TIMEOUT (365 * DAY)
#define FIRST_MESSAGE_TIMEOUT (30 * SEC)

enum {
    MAX_ARGUMENTS = 100000
};

static int check_signal(int signal, Error *err) {
    return signal < 1 || signal >= NSIG
               ? fail(err, -EINVAL, "there is no signal %d; give 1 to %d", signal, NSIG - 1)
               : 0;
}

static int parse_command(json_t *body, CommandSpec *spec, Error *err) {
    json_t *argv, *terminal = NULL, *unused;
    int has_stdin = false, detach = false;
    TRY(json_extract(body, err, "{so, s?o, s?s, s?s, s?o, s?b, s?b, s?o !}", "argv", &argv, "env", &spec->env,
                     "user", &spec->user, "cwd", &spec->cwd, "timeout", &unused, "stdin", &has_stdin,
                     "detach", &detach, "terminal", &terminal));
    TRY(duration_from_request(body, "timeout", MAX_TIMEOUT, &spec->timeout, err));
    if (terminal)
        TRY(request_parse_terminal_size(terminal, &spec->terminal, err));
    spec->flags = (detach ? 0 : FLAG_OWN | FLAG_FOLLOW) | (has_stdin ? FLAG_STDIN : 0) |
                  (terminal ? FLAG_STDIN | FLAG_TERMINAL : 0);
    return json_to_strv(argv, "argv", MAX_ARGUMENTS, &spec->argv, err);
}

static void free_arguments(CommandSpec *spec) {
    strv_free(&spec->argv);
}

static json_t *describe_exit(const CommandEvent *event) {
    return json_pack("{si, so?, sb, sb, sb}", "status", event->status, "signal",
                     event->signal ? json_integer(event->signal) : NULL, "timed_out", event->timed_out,
                     "out_of_memory", event->out_of_memory, "out_of_processes", event->out_of_processes);
}

static json_t *describe_event(const Command *command, const CommandEvent *event) {
    static const char *const names[] = {
        [COMMAND_STARTED] = "started", [COMMAND_STDOUT] = "stdout", [COMMAND_STDERR] = "stderr",
        [COMMAND_GAP] = "gap",         [COMMAND_EXITED] = "exit",   [COMMAND_RUNNING] = "running",
    };
    json_t *line = json_pack("{ss, sI}", "event", names[event->kind], "offset", (json_int_t)event->offset);
    if (event->kind == COMMAND_STARTED) {
        json_object_set_new(line, "pid", json_integer((json_int_t)command->pid));
    } else if (event->kind == COMMAND_STDOUT || event->kind == COMMAND_STDERR) {
        _buf_ Buf text = {};
        base64_encode(&text, event->data);
        json_object_set_new(line, "data", json_stringn_nocheck(buf_str(&text).ptr, buf_len(&text)));
    } else if (event->kind == COMMAND_EXITED) {
        json_object_update_new(line, describe_exit(event));
    }
    return line;
}

static int stream_events(Request *request, Command *command, Error *err) {
    for (int more = 1; more;) {
        CommandEvent event;
        more = TRY(command_next(command, &event, err));
        TRY(respond_line(request, describe_event(command, &event)));
    }
    return 0;
}

int v1_exec(Request *request, Error *err) {
    _cleanup_(free_arguments) CommandSpec spec = {};
    _guest_ GuestHandle *guest = NULL;
    _command_ Command command = {};
    TRY(parse_command(request->json, &spec, err));
    TRY(request_guest(request, &guest, err));
    TRY(guest_start_command(guest, &spec, &command, err));
    free_arguments(&spec); /* as the stream may last for days */
    json_decref(TAKE(request->json));
    return stream_events(request, &command, err);
}

static void add_process(void *list, const GuestProcess *process) {
    bool has_exited = process->state.kind == COMMAND_EXITED;
    json_t *argv = json_array();
    FOR_EACH_OF(argument, process->argv, process->argc)
        json_array_append_new(argv, json_lossy(*argument));
    json_t *description = json_pack("{si, ss, so, ss, so}", "pid", (int)(process->pid & INT32_MAX), "state",
                                    has_exited ? "exited" : "running", "user", json_lossy(process->user),
                                    "started", timestamp_of(process->started).text, "argv", argv);
    if (has_exited)
        json_object_update_new(description, describe_exit(&process->state));
    json_array_append_new(list, description);
}

int v1_list_processes(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    json_auto_t *list = json_array();
    TRY(service_open_guest(&request->caller, request_id(request), GUEST_WAKE | GUEST_OBSERVE, &guest, err));
    TRY(guest_list_processes(guest_channel(guest), add_process, list, err));
    return respond(request, 200, json_pack("{sO}", "processes", list));
}

/* A request that carries on a command's streams passes GUEST_WAIT_FOR_DISK, since to refuse it would break
 * the command. */
static int open_process(const Request *request, GuestFlags flags, GuestHandle **guest, uint64_t *pid,
                        Error *err) {
    if (str_to_u64(str_from(request->parameters.items[1]), INT32_MAX, pid) < 0)
        return fail(err, -EINVAL, "\"%.50s\" is not a pid; give the number that the command started with",
                    request->parameters.items[1]);
    return service_open_guest(&request->caller, request_id(request), GUEST_WAKE | flags, guest, err);
}

int v1_read_output(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _command_ Command command = {};
    uint64_t pid, offset = 0;
    uint64_t flags = query_flag(request, "own")      ? FLAG_OWN | FLAG_FOLLOW
                     : query_flag(request, "follow") ? FLAG_FOLLOW
                                                     : 0;
    TRY(query_number(request, "offset", &offset, err));
    TRY(open_process(request, flags & FLAG_FOLLOW ? GUEST_WAIT_FOR_DISK : 0, &guest, &pid, err));
    TRY(guest_attach(guest_channel(guest), pid, offset, flags, &command, err));
    return stream_events(request, &command, err);
}

int v1_write_stdin(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _call_ Call call = {};
    uint64_t pid, offset = STDIN_APPEND;
    TRY(query_number(request, "offset", &offset, err));
    TRY(open_process(request, GUEST_WAIT_FOR_DISK, &guest, &pid, err));
    TRY(guest_open_stdin(guest_channel(guest), pid, offset, query_flag(request, "close"), &call, err));
    TRY(request_pass_body(request, &call, err));
    TRY(guest_finish_stdin(&call, &offset, err));
    return respond(request, 200, json_pack("{sI}", "offset", (json_int_t)offset));
}

int v1_signal(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    uint64_t pid;
    int signal;
    TRY(json_extract(request->json, err, "{si !}", "signal", &signal));
    TRY(check_signal(signal, err));
    TRY(open_process(request, 0, &guest, &pid, err));
    return guest_signal(guest_channel(guest), pid, signal, err);
}

int v1_resize(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    uint64_t pid;
    TerminalSize size;
    TRY(request_parse_terminal_size(request->json, &size, err));
    TRY(open_process(request, 0, &guest, &pid, err));
    return guest_resize(guest_channel(guest), pid, size, err);
}

/* On its WebSocket, binary messages are the terminal's bytes, and text messages are JSON. One fiber carries
 * each direction, and whichever ends first cancels the other. */
typedef struct {
    GuestHandle *guest;
    WebSocket socket;
    Command command;
    Call input;
    FiberGroup directions;
    int result;
    Error *err;
} Terminal;

static void terminal_free(Terminal *terminal) {
    fiber_group_stop(&terminal->directions);
    call_close(&terminal->input);
    command_close(&terminal->command);
    websocket_free(&terminal->socket);
    guest_close(terminal->guest);
}

/* The first message is a command to start, or {"pid", "offset"} to attach to one. */
static int open_command(Terminal *terminal, Error *err) {
    bool is_text;
    Str text;
    json_auto_t *first = NULL;
    if (websocket_receive(&terminal->socket, &is_text, &text, after(FIRST_MESSAGE_TIMEOUT)) <= 0 || !is_text)
        return fail(err, -EINVAL, "the WebSocket brought no command; send one as the first message, in JSON");
    TRY(json_parse_object(text, &first, err));
    TRY(guest_wake(terminal->guest,
                   err)); /* again, as it may have gone idle while that message was awaited */

    if (json_object_get(first, "pid")) {
        json_int_t pid, offset = 0;
        int own = false;
        TRY(json_extract(first, err, "{sI, s?I, s?b !}", "pid", &pid, "offset", &offset, "own", &own));
        return guest_attach(guest_channel(terminal->guest), (uint64_t)pid, (uint64_t)offset,
                            FLAG_FOLLOW | (own ? FLAG_OWN : 0), &terminal->command, err);
    }
    _cleanup_(free_arguments) CommandSpec spec = {};
    json_object_update_missing_new(first, json_pack("{s{}}", "terminal"));
    bool may_reattach = !json_is_false(json_object_get(first, "reattach"));
    if (json_is_boolean(json_object_get(first, "reattach")))
        json_object_del(first, "reattach");
    TRY(parse_command(first, &spec, err));
    spec.flags |= FLAG_FOLLOW | (may_reattach ? 0 : FLAG_NO_REATTACH);
    return guest_start_command(terminal->guest, &spec, &terminal->command, err);
}

static int handle_control_message(Terminal *terminal, Str text, Error *err) {
    json_auto_t *message = NULL;
    json_t *resize = NULL;
    int signal = 0;
    TerminalSize size;
    TRY(json_parse_object(text, &message, err));
    TRY(json_extract(message, err, "{s?o, s?i !}", "resize", &resize, "signal", &signal));
    TRY(resize ? request_parse_terminal_size(resize, &size, err) : 0);
    TRY(signal ? check_signal(signal, err) : 0);

    /* These fail if the command has just ended, which the other direction will report. */
    if (resize)
        guest_resize(guest_channel(terminal->guest), terminal->command.pid, size, NULL);
    if (signal)
        guest_signal(guest_channel(terminal->guest), terminal->command.pid, signal, NULL);
    return 0;
}

static int relay_input(Terminal *terminal, Error *err) {
    TRY(guest_open_stdin(guest_channel(terminal->guest), terminal->command.pid, STDIN_APPEND, false,
                         &terminal->input, err));
    bool is_text;
    for (Str message; TRY(websocket_receive(&terminal->socket, &is_text, &message, NEVER));)
        TRY(is_text ? handle_control_message(terminal, message, err)
                    : call_write(&terminal->input, message, NEVER, err));
    return 0;
}

/* Returns 1 while more is to come. */
static int relay_event(Terminal *terminal, Error *err) {
    CommandEvent event;
    int more = TRY(command_next(&terminal->command, &event, err));
    TRY(event.data.len ? websocket_send(&terminal->socket, false, event.data)
                       : websocket_send_json(&terminal->socket, describe_event(&terminal->command, &event)));
    return more;
}

static void end_direction(Terminal *terminal, int result, const Error *why) {
    if (result != -ECANCELED) {
        terminal->result = result;
        *terminal->err = *why;
    }
    fiber_group_cancel(&terminal->directions);
}

static void run_input(void *terminal) {
    Error why = {};
    end_direction(terminal, relay_input(terminal, &why), &why);
}

static void run_output(void *terminal) {
    Error why = {};
    int r;
    while ((r = relay_event(terminal, &why)) > 0) {
    }
    end_direction(terminal, r, &why);
}

static int run_terminal(Terminal *terminal, Error *err) {
    TRY(open_command(terminal, err));
    TRY(relay_event(terminal, err));
    fiber_spawn(&terminal->directions, run_input, terminal);
    fiber_spawn(&terminal->directions, run_output, terminal);
    int r = fiber_group_wait_below(&terminal->directions, 1, NEVER);
    fiber_group_stop(&terminal->directions);
    return r ?: terminal->result;
}

int v1_terminal(Request *request, Error *err) {
    _cleanup_(terminal_free) Terminal terminal = {.err = err};
    TRY(request_guest(request, &terminal.guest, err));
    TRY(request_accept_websocket(request, err));
    websocket_start(&terminal.socket, &request->client->conn, false);
    int r = run_terminal(&terminal, err);
    if (r == -ECANCELED || service_is_stopping(request->service))
        return -ECANCELED;
    if (r < 0)
        TRY(websocket_send_json(&terminal.socket, error_event(r, err)));
    return websocket_close(&terminal.socket);
}
