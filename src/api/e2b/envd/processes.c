#include "api/e2b/envd/processes.h"

#include <inttypes.h>
#include <signal.h>

#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/fields.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "service/tokens.h"

#define INPUT_STALL (24 * HOUR)

/* Unlike in /v1, a command outlives the stream that started it. */
#define STREAM_FLAGS (FLAG_OWN | FLAG_OUTLIVE | FLAG_FOLLOW)

enum {
    MAX_ARGUMENTS = 100000,
    MAX_TAG = 256,
};

static int parse_pty(json_t *pty, TerminalSize *ret, Error *err) {
    json_t *size = json_object_get(pty, "size");
    json_auto_t *ours = json_pack("{sO*, sO*}", "rows", json_object_get(size, "rows"), "columns",
                                  json_object_get(size, "cols"));
    return request_parse_terminal_size(ours, ret, err);
}

/* Clients list a process with the tag, folder and variables that they gave it. The guest keeps those for us
 * as the process's note, so they last through a restart of the server and are copied into a fork. */
static void write_note(const char *tag, const char *cwd, json_t *env, Buf *note) {
    const char *name;
    json_t *value;
    field_put(note, TAG_NAME, str_from(tag));
    field_put(note, TAG_PATH, str_from(cwd));
    json_object_foreach(env, name, value) {
        _free_ char *entry = xasprintf("%s=%s", name, json_string_value(value) ?: "");
        if (buf_len(note) < GUEST_MAX_METADATA)
            field_put(note, TAG_ENV, str_from(entry));
    }
}

/* `spec` borrows from `message`, `argv` and `note`. */
static int parse_start(json_t *message, CommandSpec *spec, Strv *argv, Buf *note, Error *err) {
    const char *program, *tag = "";
    json_t *arguments = NULL, *pty = NULL;
    int has_stdin = true;
    TRY(json_extract(message, err, "{s{ss, s?o, s?o, s?s}, s?o, s?s, s?b}", "process", "cmd", &program,
                     "args", &arguments, "envs", &spec->env, "cwd", &spec->cwd, "pty", &pty, "tag", &tag,
                     "stdin", &has_stdin));
    if (strlen(tag) > MAX_TAG)
        return fail(err, -EINVAL, "the tag is too long; give up to %d bytes", MAX_TAG);
    TRY(pty ? parse_pty(pty, &spec->terminal, err) : 0);
    spec->flags =
        STREAM_FLAGS | FLAG_FROM_HOME | (has_stdin ? FLAG_STDIN : 0) | (pty ? FLAG_STDIN | FLAG_TERMINAL : 0);
    write_note(tag, spec->cwd, spec->env, note);
    spec->note = buf_str(note);
    STRV_ADD(argv, program);
    TRY(json_to_strv(arguments, "args", MAX_ARGUMENTS, argv, err));
    spec->argv = *argv;
    return 0;
}

/* The status is worded as by Go's os.ProcessState, because E2B's CLI matches that text. */
static json_t *describe_end(const CommandEvent *event) {
    _buf_ Buf status = {};
    if (event->signal) {
        buf_printf(&status, "signal: ");
        for (const char *name = sigdescr_np(event->signal) ?: "unknown"; *name; name++)
            buf_printf(&status, "%c", to_lower(*name));
    } else {
        buf_printf(&status, "exit status %d", event->status);
    }
    if (event->out_of_memory || event->out_of_processes)
        buf_printf(&status, " (the sandbox ran out of %s)", event->out_of_memory ? "memory" : "processes");
    const char *text = buf_cstr(&status);
    return json_pack("{si, sb, ss, ss*}", "exitCode", event->signal ? -1 : event->status, "exited",
                     !event->signal, "status", text, "error", event->status ? text : NULL);
}

static json_t *describe_event(const Command *command, const CommandEvent *event) {
    if (event->kind == COMMAND_STARTED)
        return json_pack("{s{sI}}", "start", "pid", (json_int_t)command->pid);
    if (event->kind != COMMAND_STDOUT && event->kind != COMMAND_STDERR)
        return json_pack("{so}", "end", describe_end(event));
    _buf_ Buf text = {};
    base64_encode(&text, event->data);
    const char *name = command->has_terminal ? "pty" : event->kind == COMMAND_STDOUT ? "stdout" : "stderr";
    return json_pack("{s{so}}", "data", name, json_stringn_nocheck(buf_str(&text).ptr, buf_len(&text)));
}

static int stream_events(const ConnectStream *stream, Command *command, Error *err) {
    json_auto_t *keepalive = json_pack("{s{s{}}}", "event", "keepalive");
    for (int more = 1; more;) {
        CommandEvent event;
        TRY(command->pid ? connect_await(stream, &command->call, keepalive, err) : 0);
        more = TRY(command_next(command, &event, err));
        if (event.timed_out)
            return connect_timed_out(err);
        if (event.kind == COMMAND_GAP)
            return fail(
                err, ERR_DATA_LOST,
                "output was lost, because another reader of the command is ahead of this one; read faster");
        TRY(connect_send(stream->request, json_pack("{so}", "event", describe_event(command, &event))));
    }
    return 0;
}

/* The variables that E2B's own sandboxes have. */
static json_t *e2b_variables(const Request *request) {
    _sandbox_info_ SandboxInfo sandbox = {};
    const char *id = guest_sandbox_id(request->guest);
    service_peek_sandbox(request->service, str_from(id), &sandbox, NULL);
    return json_pack("{ss, ss, ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", id, "E2B_TEMPLATE_ID",
                     sandbox.template);
}

static int start(Request *request, usec_t timeout, Command *command, Error *err) {
    CommandSpec spec = {.timeout = timeout};
    _strv_ Strv argv = {};
    _buf_ Buf note = {};
    EnvdUser user;

    /* Taken from the request, so that it is freed now and not when the stream ends, perhaps in days. */
    json_auto_t *message = TAKE(request->json), *env = e2b_variables(request);
    TRY(parse_start(message, &spec, &argv, &note, err));
    TRY(envd_user(request, &user, err));
    spec.user = user.name;

    /* Anything but an object is passed on as it is, for the service to refuse. */
    if (!spec.env || json_object_update(env, spec.env) == 0)
        spec.env = env;
    return guest_start_command(request->guest, &spec, command, err);
}

int envd_start(Request *request, Error *err) {
    ConnectStream stream;
    _command_ Command command = {};
    TRY(connect_open(request, &stream, err));
    TRY(start(request, stream.timeout, &command, err));
    return stream_events(&stream, &command, err);
}

static json_t *text_or_nothing(Str text) {
    return text.len ? json_lossy(text) : NULL;
}

static json_t *describe_config(const GuestProcess *process) {
    json_t *arguments = json_array(), *env = json_object();
    for (size_t i = 1; i < process->argc; i++)
        json_array_append_new(arguments, json_lossy(process->argv[i]));
    for (Str rest = process->note, pair; field_next(&rest, TAG_ENV, &pair);)
        envd_add_pair(env, pair);
    return json_pack("{so*, so, so, so*}", "cmd", process->argc ? json_lossy(process->argv[0]) : NULL, "args",
                     arguments, "envs", env, "cwd", text_or_nothing(field_get(process->note, TAG_PATH)));
}

static void append_if_running(void *list, const GuestProcess *process) {
    if (process->state.kind == COMMAND_RUNNING)
        json_array_append_new(list, json_pack("{sI, so*, so}", "pid", (json_int_t)process->pid, "tag",
                                              text_or_nothing(field_get(process->note, TAG_NAME)), "config",
                                              describe_config(process)));
}

int envd_list_processes(Request *request, Error *err) {
    json_auto_t *list = json_array();
    TRY(guest_list_processes(guest_channel(request->guest), append_if_running, list, err));
    return respond(request, 200, json_pack("{sO}", "processes", list));
}

/* The "process" of `message` selects one, by pid or by tag. */
static int find_running(const Request *request, const json_t *message, uint64_t *pid, Error *err) {
    const json_t *selector = json_object_get(message, "process");
    const char *key = json_object_get(selector, "tag") ? "tag" : "pid";
    json_auto_t *list = json_array();
    TRY(guest_list_processes(guest_channel(request->guest), append_if_running, list, err));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *process = json_array_get(list, i);
        *pid = (uint64_t)json_integer_value(json_object_get(process, "pid"));
        if (json_equal(json_object_get(process, key), json_object_get(selector, key)))
            return 0;
    }
    return fail(err, -ESRCH, "no running command has that %s; list the commands", key);
}

/* The same, but a pid is not looked up, so its process may have ended. */
static int find(const Request *request, const json_t *message, uint64_t *pid, Error *err) {
    *pid = (uint64_t)json_integer_value(json_object_get(json_object_get(message, "process"), "pid"));
    return *pid ? 0 : find_running(request, message, pid, err);
}

int envd_attach(Request *request, Error *err) {
    ConnectStream stream;
    _command_ Command command = {};
    uint64_t pid;
    TRY(connect_open(request, &stream, err));
    TRY(find(request, request->json, &pid, err));
    TRY(guest_attach(guest_channel(request->guest), pid, 0, STREAM_FLAGS | FLAG_FROM_NOW, &command, err));
    return stream_events(&stream, &command, err);
}

/* Writes the "input" of `message`, if it has any. */
static int write_stdin(const Request *request, uint64_t pid, const json_t *message, bool then_close,
                       Error *err) {
    const json_t *input = json_object_get(message, "input");
    _buf_ Buf bytes = {};
    _call_ Call call = {};
    if (base64_decode(&bytes, json_str(json_object_get(input, "pty") ?: json_object_get(input, "stdin"))) < 0)
        return fail(err, -EINVAL, "the input is malformed; give it in base64");
    TRY(guest_open_stdin(guest_channel(request->guest), pid, STDIN_APPEND, then_close, &call, err));
    TRY(call_write(&call, buf_str(&bytes), NEVER, err));
    return guest_finish_stdin(&call, NULL, err);
}

static int send_input(Request *request, bool then_close, Error *err) {
    uint64_t pid;
    TRY(find(request, request->json, &pid, err));
    int r = write_stdin(request, pid, request->json, then_close, err);
    if (r == -EPIPE) {
        TRY(find_running(request, request->json, &pid, err));
        return fail(err, r, "the stdin of command %" PRIu64 " is closed; start it with `stdin` set", pid);
    }
    return r < 0 ? r : respond(request, 200, json_object());
}

int envd_send_input(Request *request, Error *err) {
    return send_input(request, false, err);
}

int envd_close_stdin(Request *request, Error *err) {
    return send_input(request, true, err);
}

int envd_stream_input(Request *request, Error *err) {
    _buf_ Buf pending = {};
    for (uint64_t pid = 0; TRY(connect_receive(request, &pending, after(INPUT_STALL), err));) {
        const json_t *start = json_object_get(request->json, "start"),
                     *data = json_object_get(request->json, "data");
        TRY(start ? find_running(request, start, &pid, err) : 0);
        TRY(data ? write_stdin(request, pid, data, false, err) : 0);
    }
    return connect_send(request, json_object());
}

int envd_signal(Request *request, Error *err) {
    const char *name = json_text(request->json, "signal");
    int signal = streq(name, "SIGNAL_SIGKILL") ? SIGKILL : streq(name, "SIGNAL_SIGTERM") ? SIGTERM : 0;
    uint64_t pid;
    if (!signal)
        return fail(err, -EINVAL, "there is no such signal; give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    TRY(find_running(request, request->json, &pid, err));
    TRY(guest_signal(guest_channel(request->guest), pid, signal, err));
    return respond(request, 200, json_object());
}

int envd_resize(Request *request, Error *err) {
    json_t *pty = json_object_get(request->json, "pty");
    TerminalSize size;
    uint64_t pid;
    TRY(parse_pty(pty, &size, err));
    TRY(find_running(request, request->json, &pid, err));
    TRY(pty ? guest_resize(guest_channel(request->guest), pid, size, err) : 0);
    return respond(request, 200, json_object());
}
