#include "guest_client/command.h"

#include <signal.h>

#include "base/alloc.h"

enum {
    STATUS_TIMED_OUT = 124,
    STATUS_SIGNALLED = 128,
    MAX_PID = 1 << 22,
    MAX_LATE_OUTPUT = 64 * MIB,

    /* These bound the memory that a list of processes takes. An honest guest stays below them. */
    MAX_PROCESSES = 2048,
    MAX_PROCESS_SIZE = 16 * KIB,
    MAX_PROCESS_SIZE_BEFORE_NOTE = 9 * KIB,
};

static void put_size(Buf *fields, TerminalSize size) {
    field_put_uint(fields, TAG_ROWS, size.rows);
    field_put_uint(fields, TAG_COLUMNS, size.columns);
}

static void encode_spec(const CommandSpec *spec, Buf *fields) {
    const char *name;
    json_t *value;
    json_object_foreach(spec->env, name, value) {
        _free_ char *entry = xasprintf("%s=%s", name, json_string_value(value));
        field_put(fields, TAG_ENV, str_from(entry));
    }
    for (size_t i = 0; i < spec->argv.count; i++)
        field_put(fields, TAG_ARG, str_from(spec->argv.items[i]));
    field_put(fields, TAG_USER, str_from(spec->user));
    field_put(fields, TAG_PATH, str_from(spec->cwd));
    field_put_uint(fields, TAG_TIMEOUT, spec->timeout);
    field_put_uint(fields, TAG_FLAGS, spec->flags);
    put_size(fields, spec->terminal);
    if (spec->note.len)
        field_put(fields, TAG_METADATA, spec->note);
}

/* A clock that stands still while the guest is paused, as the guest's own does. */
static usec_t time_awake(const Channel *channel) {
    return clock_now() - channel_time_asleep(channel);
}

int guest_exec(Channel *channel, const CommandSpec *spec, Command *command, Error *err) {
    _buf_ Buf fields = {};
    encode_spec(spec, &fields);
    *command = (Command){.deadline = spec->timeout ? time_awake(channel) + spec->timeout : NEVER};
    return call_open(channel, REQ_EXEC, buf_str(&fields), &command->call, err);
}

int guest_attach(Channel *channel, uint64_t pid, uint64_t offset, uint64_t flags, Command *command,
                 Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_OFFSET, offset);
    field_put_uint(&fields, TAG_FLAGS, flags);
    *command = (Command){.offset = offset, .deadline = NEVER};
    return call_open(channel, REQ_ATTACH, buf_str(&fields), &command->call, err);
}

void command_expect_end(Command *command) {
    command->deadline = 0;
}

static CommandEvent decode_state(Str fields) {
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

/* Every message but the last must make progress, so that a guest cannot keep us busy with empty ones. */
static int decode_event(Command *command, MuxMessage message, CommandEvent *event) {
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
        *event = decode_state(message.payload);
        return 0;
    default:
        return -EPROTO;
    }
}

/* Guest init kills a command at its timeout, but a hostile guest might not. So past the deadline the guest
 * may send only as much as could have been buffered, and may keep us waiting for GUEST_REPLY_TIMEOUT in all.
 * Only time spent waiting here counts, so a slow reader does not use that up. */
static int receive(Command *command, MuxMessage *ret, Error *err) {
    const Channel *channel = command->call.channel;
    usec_t now = time_awake(channel), due = MAX(now, command->deadline);
    usec_t deadline = due == NEVER ? NEVER : after(due - now + GUEST_REPLY_TIMEOUT - command->overtime);
    TRY(call_receive(&command->call, ret, command->pid ? deadline : after(GUEST_REPLY_TIMEOUT), err));
    if ((now = time_awake(channel)) < due)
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
    int r = decode_event(command, message, ret);
    if (r < 0)
        return call_protocol_error(err);
    ret->offset = command->offset & INT64_MAX;
    return r;
}

void command_close(Command *command) {
    call_close(&command->call);
}

int guest_signal(Channel *channel, uint64_t pid, int signal, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_SIGNAL, (uint64_t)signal);
    return call_once(channel, REQ_SIGNAL, buf_str(&fields), GUEST_REPLY_TIMEOUT, NULL, err);
}

int guest_resize(Channel *channel, uint64_t pid, TerminalSize size, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    put_size(&fields, size);
    return call_once(channel, REQ_RESIZE, buf_str(&fields), GUEST_REPLY_TIMEOUT, NULL, err);
}

int guest_open_stdin(Channel *channel, uint64_t pid, uint64_t offset, bool then_close, Call *call,
                     Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_FLAGS, then_close ? FLAG_CLOSE : 0);
    if (offset != STDIN_APPEND)
        field_put_uint(&fields, TAG_OFFSET, offset);
    return call_open(channel, REQ_STDIN, buf_str(&fields), call, err);
}

int guest_finish_stdin(Call *call, uint64_t *ret_offset, Error *err) {
    _buf_ Buf result = {};
    TRY(call_end_input(call, NEVER, err));
    TRY(call_finish(call, &result, NEVER, err));
    if (ret_offset)
        *ret_offset = field_uint(buf_str(&result), TAG_OFFSET) & INT64_MAX;
    return 0;
}

static void decode_process(Str whole, GuestProcess *ret) {
    Str fields = str_head(whole, MAX_PROCESS_SIZE_BEFORE_NOTE);
    *ret = (GuestProcess){
        .pid = field_uint(fields, TAG_PID) & INT32_MAX,
        .started = field_uint(fields, TAG_TIME),
        .user = field_get(fields, TAG_USER),
        .note = field_get(str_head(whole, MAX_PROCESS_SIZE), TAG_METADATA),
        .state = decode_state(fields),
    };
    while (ret->argc < COUNT(ret->argv) && field_next(&fields, TAG_ARG, &ret->argv[ret->argc]))
        ret->argc++;
}

int guest_list_processes(Channel *channel, void (*visit)(void *context, const GuestProcess *process),
                         void *context, Error *err) {
    _call_ Call call = {};
    Str fields;
    TRY(call_open(channel, REQ_PROCESSES, STR(""), &call, err));
    usec_t deadline = after(GUEST_REPLY_TIMEOUT);
    for (size_t i = 0; i < MAX_PROCESSES && TRY(call_receive_item(&call, MSG_ENTRY, &fields, deadline, err));
         i++) {
        GuestProcess process;
        decode_process(fields, &process);
        visit(context, &process);
    }
    return 0;
}
