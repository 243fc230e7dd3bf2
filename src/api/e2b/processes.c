/* envd's commands and terminals. A process's note holds what only these clients ask about it: its tag as
 * NAME, its folder as PATH, and the ENV that it was given. */
#include <inttypes.h>
#include <signal.h>

#include "api/e2b/connect.h"
#include "api/e2b/envd.h"
#include "api/v1/commands.h"
#include "base/alloc.h"
#include "crypto/primitives.h"

#define INPUT_STALL (24 * HOUR)

enum {
    MAX_ARGUMENTS = 100000,
    MAX_LISTED = 2048,
    MAX_SUMMARY = 16 * KIB,
    MAX_TAG = 256,
};

static int take_size(json_t *pty, TerminalSize *ret, Error *err) {
    json_t *size = json_object_get(pty, "size");
    json_auto_t *ours = json_pack("{sO*, sO*}", "rows", json_object_get(size, "rows"), "columns",
                                  json_object_get(size, "cols"));
    return v1_parse_terminal_size(ours, ret, err);
}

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

static int parse_start(json_t *message, CommandSpec *spec, Buf *note, Error *err) {
    const char *program, *tag = "";
    json_t *arguments = NULL, *pty = NULL;
    int has_stdin = true;
    TRY(json_extract(message, err, "{s{ss, s?o, s?o, s?s}, s?o, s?s, s?b}", "process", "cmd", &program,
                     "args", &arguments, "envs", &spec->env, "cwd", &spec->cwd, "pty", &pty, "tag", &tag,
                     "stdin", &has_stdin));
    if (strlen(tag) > MAX_TAG)
        return fail(err, -EINVAL, "the tag is too long; give up to %d bytes", MAX_TAG);
    TRY(pty ? take_size(pty, &spec->terminal, err) : 0);
    spec->flags = FLAG_OWN | FLAG_OUTLIVE | FLAG_FOLLOW | FLAG_FROM_HOME | (has_stdin ? FLAG_STDIN : 0) |
                  (pty ? FLAG_STDIN | FLAG_TERMINAL : 0);
    write_note(tag, spec->cwd, spec->env, note);
    spec->note = buf_str(note);
    STRV_ADD(&spec->argv, program);
    return json_to_strv(arguments, "args", MAX_ARGUMENTS, &spec->argv, err);
}

/* In the words of Go's library, which the CLI looks for. */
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
            return fail(err, ERR_DATA_LOST,
                        "output was lost, as this is its second reader and fell behind; read faster");
        TRY(connect_send(stream->request, json_pack("{so}", "event", describe_event(command, &event))));
    }
    return 0;
}

static int start(Request *request, usec_t timeout, Command *command, Error *err) {
    Sandbox *sandbox = request->sandbox;
    _command_spec_ CommandSpec spec = {.timeout = timeout};
    _buf_ Buf user = {}, note = {};
    json_auto_t *message = TAKE(request->json), /* as the stream may last for days */
        *env = json_pack("{ss, ss, ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox_id(sandbox),
                         "E2B_TEMPLATE_ID", sandbox->spec.template);
    TRY(parse_start(message, &spec, &note, err));
    TRY(envd_user(request, &user, err));
    TRY(env_merge(env, spec.env, err));
    spec.env = env;
    spec.user = buf_cstr(&user);
    return command_start(sandbox, &spec, command, err);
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

/* NULL if it has ended. */
static json_t *describe_process(Str fields) {
    if (command_outcome(fields = str_head(fields, MAX_SUMMARY)).kind == COMMAND_EXITED)
        return NULL;
    Str note = field_get(fields, TAG_METADATA);
    json_auto_t *ours = v1_describe_process(fields);
    json_t *arguments = json_object_get(ours, "argv"), *program = json_incref(json_array_get(arguments, 0));
    json_array_remove(arguments, 0);
    return json_pack("{sO, so*, s{so*, sO, so, so*}}", "pid", json_object_get(ours, "pid"), "tag",
                     text_or_nothing(field_get(note, TAG_NAME)), "config", "cmd", program, "args", arguments,
                     "envs", envd_describe_pairs(note, TAG_ENV), "cwd",
                     text_or_nothing(field_get(note, TAG_PATH)));
}

static int list_running(Sandbox *sandbox, json_t **ret, Error *err) {
    return channel_list(&sandbox->machine.channel, REQ_PROCESSES, MAX_LISTED, describe_process, ret, err);
}

int envd_list_processes(Request *request, Error *err) {
    json_t *list;
    TRY(list_running(request->sandbox, &list, err));
    return respond(request, 200, json_pack("{so}", "processes", list));
}

/* `holder` has the selector, by pid or by tag. */
static int find_running(Sandbox *sandbox, const json_t *holder, uint64_t *pid, Error *err) {
    const json_t *selector = json_object_get(holder, "process");
    const char *key = json_object_get(selector, "tag") ? "tag" : "pid";
    json_auto_t *list = NULL;
    TRY(list_running(sandbox, &list, err));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *process = json_array_get(list, i);
        *pid = (uint64_t)json_integer_value(json_object_get(process, "pid"));
        if (json_equal(json_object_get(process, key), json_object_get(selector, key)))
            return 0;
    }
    return fail(err, -ESRCH, "no running command has that %s; list the commands", key);
}

/* As that, but a pid is taken as it is. */
static int find(Sandbox *sandbox, const json_t *holder, uint64_t *pid, Error *err) {
    *pid = (uint64_t)json_integer_value(json_object_get(json_object_get(holder, "process"), "pid"));
    return *pid ? 0 : find_running(sandbox, holder, pid, err);
}

int envd_attach(Request *request, Error *err) {
    ConnectStream stream;
    _command_ Command command = {};
    uint64_t pid;
    TRY(connect_open(request, &stream, err));
    TRY(find(request->sandbox, request->json, &pid, err));
    TRY(command_attach(request->sandbox, pid, 0, FLAG_OWN | FLAG_OUTLIVE | FLAG_FOLLOW | FLAG_FROM_NOW,
                       &command, err));
    return stream_events(&stream, &command, err);
}

/* `holder` has the input, if there is any. */
static int feed(Sandbox *sandbox, uint64_t pid, const json_t *holder, uint64_t flags, Error *err) {
    const json_t *input = json_object_get(holder, "input");
    _buf_ Buf fields = {}, bytes = {};
    _call_ Call call = {};
    if (base64_decode(&bytes, json_str(json_object_get(input, "pty") ?: json_object_get(input, "stdin"))) < 0)
        return fail(err, -EINVAL, "the input is malformed; give it in base64");
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_FLAGS, flags);
    TRY(call_open(&sandbox->machine.channel, REQ_STDIN, buf_str(&fields), &call, err));
    TRY(buf_len(&bytes) ? call_send(&call, MSG_DATA, buf_str(&bytes), err) : 0);
    TRY(call_send(&call, MSG_END, STR(""), err));
    return call_finish(&call, NULL, NEVER, err);
}

static int feed_once(Request *request, uint64_t flags, Error *err) {
    uint64_t pid;
    TRY(find(request->sandbox, request->json, &pid, err));
    int r = feed(request->sandbox, pid, request->json, flags, err);
    if (r == -EPIPE) {
        TRY(find_running(request->sandbox, request->json, &pid, err));
        return fail(err, r, "the stdin of command %" PRIu64 " is closed; start it with `stdin` set", pid);
    }
    return r < 0 ? r : respond(request, 200, json_object());
}

int envd_send_input(Request *request, Error *err) {
    return feed_once(request, 0, err);
}

int envd_close_stdin(Request *request, Error *err) {
    return feed_once(request, FLAG_CLOSE, err);
}

int envd_stream_input(Request *request, Error *err) {
    _buf_ Buf pending = {};
    for (uint64_t pid = 0; TRY(connect_receive(request, &pending, after(INPUT_STALL), err));) {
        const json_t *start = json_object_get(request->json, "start"),
                     *data = json_object_get(request->json, "data");
        TRY(start ? find_running(request->sandbox, start, &pid, err) : 0);
        TRY(data ? feed(request->sandbox, pid, data, 0, err) : 0);
    }
    return connect_send(request, json_object());
}

int envd_signal(Request *request, Error *err) {
    const char *name = json_text(request->json, "signal");
    int signal = streq(name, "SIGNAL_SIGKILL") ? SIGKILL : streq(name, "SIGNAL_SIGTERM") ? SIGTERM : 0;
    uint64_t pid;
    if (!signal)
        return fail(err, -EINVAL, "there is no such signal; give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    TRY(find_running(request->sandbox, request->json, &pid, err));
    TRY(command_signal(request->sandbox, pid, signal, err));
    return respond(request, 200, json_object());
}

int envd_resize(Request *request, Error *err) {
    json_t *pty = json_object_get(request->json, "pty");
    TerminalSize size;
    uint64_t pid;
    TRY(take_size(pty, &size, err));
    TRY(find_running(request->sandbox, request->json, &pid, err));
    TRY(pty ? command_resize(request->sandbox, pid, size, err) : 0);
    return respond(request, 200, json_object());
}
