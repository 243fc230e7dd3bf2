#include <signal.h>

#include "api/v1/v1.h"
#include "base/crypto.h"
#include "sandbox/command.h"

#define MAX_TIMEOUT (365 * DAY)
#define INPUT_STALL (10 * MINUTE)

enum {
    MAX_ARGUMENTS = 100000
};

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
        json_object_update_new(line, json_pack("{si, so?, sb}", "status", event->status, "signal",
                                               event->signal ? json_integer(event->signal) : NULL,
                                               "timed_out", event->timed_out));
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

static int parse_command(json_t *body, CommandSpec *spec, Error *err) {
    json_t *argv;
    double seconds = 0;
    int has_stdin = false;
    TRY(json_extract(body, err, "{so, s?o, s?s, s?s, s?F, s?b !}", "argv", &argv, "env", &spec->env, "user",
                     &spec->user, "cwd", &spec->cwd, "timeout", &seconds, "stdin", &has_stdin));
    if (seconds < 0 || seconds * SEC > MAX_TIMEOUT)
        return fail(err, -EINVAL, "the timeout is out of range; give a number of seconds, up to a year");
    spec->timeout = seconds > 0 ? MAX((usec_t)(seconds * SEC), 1) : 0;
    spec->flags = FLAG_OWN | FLAG_FOLLOW | (has_stdin ? FLAG_STDIN : 0);
    return json_to_strv(argv, "argv", MAX_ARGUMENTS, &spec->argv, err);
}

static void command_spec_free(CommandSpec *spec) {
    strv_free(&spec->argv);
}

int v1_exec(Request *request, Error *err) {
    _cleanup_(command_spec_free) CommandSpec spec = {};
    _sandbox_ Sandbox *sandbox = NULL;
    _command_ Command command = {};
    TRY(parse_command(request->json, &spec, err));
    TRY(request_running_sandbox(request, &sandbox, err));
    TRY(command_start(sandbox, &spec, &command, err));
    return stream_events(request, &command, err);
}

static int request_process(const Request *request, Sandbox **sandbox, uint64_t *pid, Error *err) {
    if (str_to_u64(str_from(request->parameters.items[1]), INT32_MAX, pid) < 0)
        return fail(err, -EINVAL, "\"%.50s\" is not a pid; give the number that the command started with",
                    request->parameters.items[1]);
    return request_running_sandbox(request, sandbox, err);
}

int v1_read_output(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _command_ Command command = {};
    uint64_t pid, offset = 0;
    uint64_t flags = query_flag(request, "own")      ? FLAG_OWN | FLAG_FOLLOW
                     : query_flag(request, "follow") ? FLAG_FOLLOW
                                                     : 0;
    TRY(query_number(request, "offset", &offset, err));
    TRY(request_process(request, &sandbox, &pid, err));
    TRY(command_attach(sandbox, pid, offset, flags, &command, err));
    return stream_events(request, &command, err);
}

static int pass_body(Request *request, Call *call, Buf *result, Error *err) {
    int answered = 0;
    for (Str piece; !answered && TRY(http_read_piece(&request->client->conn, &request->body, &piece,
                                                     after(INPUT_STALL), err));)
        answered = TRY(call_send(call, MSG_DATA, piece, err));
    if (!answered)
        TRY(call_send(call, MSG_END, STR(""), err));
    return call_finish(call, result, NEVER, err);
}

int v1_write_stdin(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _call_ Call call = {};
    _buf_ Buf fields = {}, result = {};
    uint64_t pid, offset = UINT64_MAX;
    TRY(query_number(request, "offset", &offset, err));
    TRY(request_process(request, &sandbox, &pid, err));

    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_FLAGS, query_flag(request, "close") ? FLAG_CLOSE : 0);
    if (offset != UINT64_MAX)
        field_put_uint(&fields, TAG_OFFSET, offset);
    TRY(call_open(&sandbox->machine.channel, REQ_STDIN, buf_str(&fields), &call, err));
    TRY(pass_body(request, &call, &result, err));
    return respond(request, 200,
                   json_pack("{sI}", "offset", (json_int_t)field_uint(buf_str(&result), TAG_OFFSET)));
}

int v1_signal(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint64_t pid;
    int signal;
    TRY(json_extract(request->json, err, "{si !}", "signal", &signal));
    if (signal < 1 || signal >= NSIG)
        return fail(err, -EINVAL, "there is no signal %d; give 1 to %d", signal, NSIG - 1);
    TRY(request_process(request, &sandbox, &pid, err));
    return command_signal(sandbox, pid, signal, err);
}
