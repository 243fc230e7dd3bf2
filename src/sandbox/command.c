#include "sandbox/command.h"

#include <signal.h>

#include "base/alloc.h"
#include "protocol/audit_record.h"

enum {
    STATUS_TIMED_OUT = 124,
    STATUS_SIGNALLED = 128,
    MAX_PID = 1 << 22,
    MAX_LATE_OUTPUT = 64 * MIB,
};

static void put_size(Buf *fields, TerminalSize size) {
    field_put_uint(fields, TAG_ROWS, size.rows);
    field_put_uint(fields, TAG_COLUMNS, size.columns);
}

void command_encode(const CommandSpec *spec, json_t *env, const char *user, Buf *fields) {
    const char *name;
    json_t *value;
    json_object_foreach(env, name, value) {
        _free_ char *entry = xasprintf("%s=%s", name, json_string_value(value));
        field_put(fields, TAG_ENV, str_from(entry));
    }
    for (size_t i = 0; i < spec->argv.count; i++)
        field_put(fields, TAG_ARG, str_from(spec->argv.items[i]));
    field_put(fields, TAG_USER, str_from(spec->user ?: user));
    field_put(fields, TAG_PATH, str_from(spec->cwd));
    field_put_uint(fields, TAG_TIMEOUT, spec->timeout);
    field_put_uint(fields, TAG_FLAGS, spec->flags);
    put_size(fields, spec->terminal);
    if (spec->note.len)
        field_put(fields, TAG_METADATA, spec->note);
}

json_t *command_variables(const Sandbox *sandbox) {
    json_t *env = json_copy(sandbox->spec.env);
    json_object_update_missing(env, json_object_get(spec_terms(&sandbox->spec), "env"));
    return env;
}

static int encode(const Sandbox *sandbox, const CommandSpec *spec, Buf *fields, Error *err) {
    json_auto_t *env = command_variables(sandbox);
    TRY(env_merge(env, spec->env, err));
    command_encode(spec, env, sandbox->spec.user, fields);
    return 0;
}

/* Arguments stay out of the log, as people put passwords in them. */
static int record_start(const Sandbox *sandbox, const CommandSpec *spec, Error *err) {
    json_t *fields = json_pack("{so, so}", "program", audit_text(str_from(spec->argv.items[0])), "user",
                               audit_text(str_from(spec->user ?: sandbox->spec.user)));
    return sandbox_audit(sandbox, "command", fields, err);
}

/* A clock that stands still while the sandbox does, as the agent's does. */
static usec_t time_awake(const Sandbox *sandbox) {
    return clock_now() - channel_time_asleep(&sandbox->machine.channel);
}

int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err) {
    _buf_ Buf fields = {};
    if (spec->argv.count == 0)
        return fail(err, -EINVAL, "the command is empty; name a program");
    TRY(encode(sandbox, spec, &fields, err));
    TRY(record_start(sandbox, spec, err));
    *command = (Command){.sandbox = sandbox,
                         .deadline = spec->timeout ? time_awake(sandbox) + spec->timeout : NEVER};
    return call_open(&sandbox->machine.channel, REQ_EXEC, buf_str(&fields), &command->call, err);
}

int command_attach(Sandbox *sandbox, uint64_t pid, uint64_t offset, uint64_t flags, Command *command,
                   Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_OFFSET, offset);
    field_put_uint(&fields, TAG_FLAGS, flags);
    *command = (Command){.sandbox = sandbox, .offset = offset, .deadline = NEVER};
    return call_open(&sandbox->machine.channel, REQ_ATTACH, buf_str(&fields), &command->call, err);
}

CommandEvent command_outcome(Str fields) {
    uint64_t flags = field_uint(fields, TAG_FLAGS);
    CommandEvent event = {
        .kind = flags & FLAG_ENDED ? COMMAND_EXITED : COMMAND_RUNNING,
        .signal = (int)(field_uint(fields, TAG_SIGNAL) % NSIG),
        .timed_out = flags & FLAG_TIMED_OUT,
        .out_of_memory = flags & FLAG_OUT_OF_MEMORY,
        .out_of_processes = flags & FLAG_OUT_OF_PROCESSES,
    };
    event.status = event.timed_out ? STATUS_TIMED_OUT
                   : event.signal  ? STATUS_SIGNALLED + event.signal
                                   : (uint8_t)field_uint(fields, TAG_EXIT_CODE);
    return event;
}

static int translate(Command *command, MuxMessage message, CommandEvent *event) {
    if ((message.kind == MSG_STARTED) != (command->pid == 0))
        return -EPROTO;
    switch (message.kind) {
    case MSG_STARTED:
        command->pid = field_uint(message.payload, TAG_PID);
        command->has_terminal = field_uint(message.payload, TAG_FLAGS) & FLAG_TERMINAL;
        *event = (CommandEvent){.kind = COMMAND_STARTED};
        return command->pid > 0 && command->pid <= MAX_PID ? 1 : -EPROTO;
    case MSG_STDOUT:
    case MSG_STDERR:
        command->offset += message.payload.len;
        *event = (CommandEvent){.kind = message.kind == MSG_STDOUT ? COMMAND_STDOUT : COMMAND_STDERR,
                                .data = message.payload};
        return message.payload.len > 0 ? 1 : -EPROTO;
    case MSG_GAP:
        if (field_uint(message.payload, TAG_OFFSET) <= command->offset)
            return -EPROTO;
        command->offset = field_uint(message.payload, TAG_OFFSET);
        *event = (CommandEvent){.kind = COMMAND_GAP};
        return 1;
    case MSG_DONE:
        *event = command_outcome(message.payload);
        return 0;
    default:
        return -EPROTO;
    }
}

/* The agent ends a command at its timeout. If it does not, it gets to send only what could have been
 * waiting by then, and only so much of our time to do it in. A slow reader is not held against it. */
static int receive(Command *command, MuxMessage *ret, Error *err) {
    usec_t now = time_awake(command->sandbox), due = MAX(now, command->deadline);
    usec_t deadline = due == NEVER ? NEVER : after(due - now + GUEST_REPLY_TIMEOUT - command->overtime);
    TRY(call_receive(&command->call, ret, command->pid ? deadline : after(GUEST_REPLY_TIMEOUT), err));
    if ((now = time_awake(command->sandbox)) < due)
        return 0;
    command->overtime += now - due;
    command->late_bytes += ret->payload.len;
    return command->overtime < GUEST_REPLY_TIMEOUT && command->late_bytes < MAX_LATE_OUTPUT
               ? 0
               : call_protocol_error(err);
}

int command_next(Command *command, CommandEvent *ret, Error *err) {
    MuxMessage message;
    TRY(receive(command, &message, err));
    int r = translate(command, message, ret);
    if (r < 0)
        return call_protocol_error(err);
    ret->offset = command->offset & INT64_MAX;
    return r;
}

void command_close(Command *command) {
    call_close(&command->call);
}

int command_signal(Sandbox *sandbox, uint64_t pid, int signal, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_SIGNAL, (uint64_t)signal);
    return channel_ask(&sandbox->machine.channel, REQ_SIGNAL, buf_str(&fields), NULL, err);
}

int command_resize(Sandbox *sandbox, uint64_t pid, TerminalSize size, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    put_size(&fields, size);
    return channel_ask(&sandbox->machine.channel, REQ_RESIZE, buf_str(&fields), NULL, err);
}
