#include "api/v1/commands.h"

#include <signal.h>

#include "crypto/primitives.h"

#define MAX_TIMEOUT (365 * DAY)

enum {
    MAX_ARGUMENTS = 100000,
    MAX_SHOWN_ARGUMENTS = 64,
};

int v1_parse_terminal_size(json_t *size, TerminalSize *ret, Error *err) {
    int rows = 24, columns = 80;
    TRY(json_extract(size, err, "{s?i, s?i !}", "rows", &rows, "columns", &columns));
    if (rows < 1 || rows > UINT16_MAX || columns < 1 || columns > UINT16_MAX)
        return fail(err, -EINVAL, "the terminal's size is out of range; give 1 to 65535 rows and columns");
    *ret = (TerminalSize){(uint16_t)rows, (uint16_t)columns};
    return 0;
}

int v1_check_signal(int signal, Error *err) {
    return signal < 1 || signal >= NSIG
               ? fail(err, -EINVAL, "there is no signal %d; give 1 to %d", signal, NSIG - 1)
               : 0;
}

int v1_parse_command(json_t *body, CommandSpec *spec, Error *err) {
    json_t *argv, *terminal = NULL, *unused;
    int has_stdin = false, detach = false;
    TRY(json_extract(body, err, "{so, s?o, s?s, s?s, s?o, s?b, s?b, s?o !}", "argv", &argv, "env", &spec->env,
                     "user", &spec->user, "cwd", &spec->cwd, "timeout", &unused, "stdin", &has_stdin,
                     "detach", &detach, "terminal", &terminal));
    TRY(duration_from_request(body, "timeout", MAX_TIMEOUT, &spec->timeout, err));
    if (terminal)
        TRY(v1_parse_terminal_size(terminal, &spec->terminal, err));
    spec->flags = (detach ? 0 : FLAG_OWN | FLAG_FOLLOW) | (has_stdin ? FLAG_STDIN : 0) |
                  (terminal ? FLAG_STDIN | FLAG_TERMINAL : 0);
    return json_to_strv(argv, "argv", MAX_ARGUMENTS, &spec->argv, err);
}

void command_spec_free(CommandSpec *spec) {
    strv_free(&spec->argv);
}

static json_t *describe_exit(const CommandEvent *event) {
    return json_pack("{si, so?, sb, sb, sb}", "status", event->status, "signal",
                     event->signal ? json_integer(event->signal) : NULL, "timed_out", event->timed_out,
                     "out_of_memory", event->out_of_memory, "out_of_processes", event->out_of_processes);
}

json_t *v1_describe_event(const Command *command, const CommandEvent *event) {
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

json_t *v1_describe_process(Str fields) {
    CommandEvent outcome = command_outcome(fields);
    json_t *argv = json_array();
    for (Str rest = fields, argument;
         json_array_size(argv) < MAX_SHOWN_ARGUMENTS && field_next(&rest, TAG_ARG, &argument);)
        json_array_append_new(argv, json_lossy(argument));
    json_t *process = json_pack("{si, ss, so, ss, so}", "pid", (int)(field_uint(fields, TAG_PID) & INT32_MAX),
                                "state", outcome.kind == COMMAND_EXITED ? "exited" : "running", "user",
                                json_lossy(field_get(fields, TAG_USER)), "started",
                                timestamp_of(field_uint(fields, TAG_TIME)).text, "argv", argv);
    if (outcome.kind == COMMAND_EXITED)
        json_object_update_new(process, describe_exit(&outcome));
    return process;
}
