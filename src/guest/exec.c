#include "guest/exec.h"

#include <inttypes.h>
#include <signal.h>

#include "guest/process.h"

/* How long a process waits for its owner after the server has changed. */
#define OWNER_GRACE (10 * MINUTE)

typedef struct {
    Process *process;
    uint64_t flags;
    uint64_t offset;
    uint64_t stop_at; /* without FLAG_FOLLOW */
    bool announced;
} OutputReader;

static int begin_reader(Request *request, Process *process, uint64_t offset) {
    uint64_t flags = field_uint(request->fields, TAG_FLAGS);
    *(OutputReader *)request->state =
        (OutputReader){process, flags, offset, output_end(&process->output), false};
    if (flags & FLAG_OWN && !(flags & FLAG_OUTLIVE && (process->owner || process->held_until))) {
        process->owner = request;
        process->owner_offset = offset;
        process->held_until = 0;
    }
    loop_progress();
    return REQUEST_PENDING;
}

static int start_exec(Request *request, Error *err) {
    Process *process;
    TRY(process_start(request->fields, &process, err));
    return begin_reader(request, process, 0);
}

static int start_attach(Request *request, Error *err) {
    Process *process;
    TRY(process_find(field_uint(request->fields, TAG_PID), &process, err));
    uint64_t offset = field_uint(request->fields, TAG_OFFSET), end = output_end(&process->output);
    if (field_uint(request->fields, TAG_FLAGS) & FLAG_FROM_NOW)
        offset = end;
    if (offset > end) {
        process_release(process);
        return fail(err, -EINVAL, "the command has written only %" PRIu64 " bytes; give a smaller offset",
                    end);
    }
    return begin_reader(request, process, offset);
}

static int announce(Request *request, OutputReader *reader, Error *err) {
    Process *process = reader->process;
    if (buf_len(&process->failure) >= sizeof(SpawnReport)) {
        const SpawnReport *report = (const SpawnReport *)buf_str(&process->failure).ptr;
        process->forgotten = true;
        return fail(err, report->code, "%s", report->err.message);
    }
    reader->announced = process->report.fd < 0;
    if (reader->announced) {
        _buf_ Buf fields = {};
        process_describe(process, &fields);
        request_send(request, MSG_STARTED, buf_str(&fields));
    }
    return REQUEST_PENDING;
}

static int step_reader(Request *request, Error *err) {
    OutputReader *reader = request->state;
    Process *process = reader->process;
    const Output *output = &process->output;
    bool following = reader->flags & FLAG_FOLLOW;

    if (!reader->announced)
        return announce(request, reader, err);
    if (reader->offset < output->start) {
        reader->offset = output->start;
        request_send_uint(request, MSG_GAP, TAG_OFFSET, output->start);
    } else if (reader->offset < (following || process->ended ? output_end(output) : reader->stop_at)) {
        MuxMessage piece = output_read(output, reader->offset);
        reader->offset += piece.payload.len;
        request_send(request, piece.kind, piece.payload);
    } else if (process->ended || !following) {
        process_describe(process, &request->result);
        return REQUEST_DONE;
    }
    if (process->owner == request)
        process->owner_offset = reader->offset;
    return REQUEST_PENDING;
}

static void release_reader(Request *request) {
    const OutputReader *reader = request->state;
    Process *process = reader->process;
    if (process && process->owner == request && reader->flags & FLAG_OUTLIVE) {
        process->owner = NULL;
    } else if (process && process->owner == request) {
        process->owner = NULL;
        bool may_return = request->stream->orphaned && !(reader->flags & FLAG_NO_REATTACH);
        if (may_return)
            process->held_until = after(OWNER_GRACE);
        else if (!process->ended)
            process_signal(process, SIGKILL);
        process->forgotten |= !may_return;
    }
    process_release(process);
}

typedef struct {
    Process *process;
    bool has_offset;
    uint64_t offset; /* in the process's input, of the message at the head of the stream */
    size_t written;  /* of that message */
} StdinWriter;

static int start_stdin(Request *request, Error *err) {
    StdinWriter *writer = request->state;
    TRY(process_find(field_uint(request->fields, TAG_PID), &writer->process, err));
    uint64_t taken = writer->process->input_offset;
    writer->has_offset = field_get(request->fields, TAG_OFFSET).len > 0;
    writer->offset = field_uint(request->fields, TAG_OFFSET);
    if (writer->offset > taken)
        return fail(err, -EINVAL,
                    "the command has had only %" PRIu64 " bytes of input; give a smaller offset", taken);
    return REQUEST_PENDING;
}

/* Skips what the process has had already, so that a client can repeat a request that was cut off. */
static int step_stdin(Request *request, Error *err) {
    StdinWriter *writer = request->state;
    Process *process = writer->process;
    MuxMessage message;
    if (!mux_peek(request->stream, &message))
        return REQUEST_PENDING;
    if (message.kind != MSG_DATA) {
        if (field_uint(request->fields, TAG_FLAGS) & FLAG_CLOSE)
            loop_fd_close(&process->input);
        field_put_uint(&request->result, TAG_OFFSET, process->input_offset);
        return REQUEST_DONE;
    }

    Str fresh = str_skip(message.payload,
                         writer->has_offset ? process->input_offset - writer->offset : writer->written);
    if (fresh.len == 0) {
        writer->offset += message.payload.len;
        writer->written = 0;
        request_consume(request);
        return REQUEST_PENDING;
    }
    int n = process->input.fd < 0 ? -EPIPE : loop_fd_write(&process->input, fresh);
    if (n < 0 && n != -EAGAIN)
        return fail(err, -EPIPE, "the command's stdin is closed");
    process->input_offset += (uint64_t)MAX(n, 0);
    writer->written += (size_t)MAX(n, 0);
    return REQUEST_PENDING;
}

static void release_stdin(Request *request) {
    process_release(((StdinWriter *)request->state)->process);
}

static int start_signal(Request *request, Error *err) {
    Process *process;
    TRY(process_find(field_uint(request->fields, TAG_PID), &process, err));
    process_signal(process, (int)field_uint(request->fields, TAG_SIGNAL));
    process_release(process);
    return REQUEST_DONE;
}

static int start_resize(Request *request, Error *err) {
    Process *process;
    TRY(process_find(field_uint(request->fields, TAG_PID), &process, err));
    int r = process->flags & FLAG_TERMINAL ? terminal_resize(process->pipes[0].fd, request->fields) : -ENOTTY;
    process_release(process);
    return r < 0 ? fail(err, -EINVAL, "the command has no terminal") : REQUEST_DONE;
}

static int step_listing(Request *request, Error *err) {
    uint64_t *last = request->state;
    const Process *process = process_after(*last);
    if (!process)
        return REQUEST_DONE;
    *last = process->serial;
    loop_progress();
    if (process->ended && process->owner)
        return REQUEST_PENDING; /* its caller has the result, and is about to let go of it */
    _buf_ Buf entry = {};
    process_describe(process, &entry);
    buf_append(&entry, buf_str(&process->summary));
    request_send(request, MSG_ENTRY, buf_str(&entry));
    return REQUEST_PENDING;
}

static int start_idle_time(Request *request, Error *err) {
    field_put_uint(&request->result, TAG_TIMEOUT, processes_idle_time());
    return REQUEST_DONE;
}

const Handler idle_time_handler = {.kind = REQ_IDLE_TIME, .start = start_idle_time};
const Handler resize_handler = {.kind = REQ_RESIZE, .start = start_resize};
const Handler processes_handler = {REQ_PROCESSES, sizeof(uint64_t), step_listing, step_listing};
const Handler exec_handler = {REQ_EXEC, sizeof(OutputReader), start_exec, step_reader, release_reader};
const Handler attach_handler = {REQ_ATTACH, sizeof(OutputReader), start_attach, step_reader, release_reader};
const Handler stdin_handler = {REQ_STDIN, sizeof(StdinWriter), start_stdin, step_stdin, release_stdin};
const Handler signal_handler = {.kind = REQ_SIGNAL, .start = start_signal};
