#include "api/v1/commands.h"
#include "api/v1/v1.h"

enum {
    MAX_LISTED = 2048,
    MAX_SUMMARY = 9 * KIB,
};

static int stream_events(Request *request, Command *command, Error *err) {
    for (int more = 1; more;) {
        CommandEvent event;
        more = TRY(command_next(command, &event, err));
        TRY(respond_line(request, v1_describe_event(command, &event)));
    }
    return 0;
}

int v1_exec(Request *request, Error *err) {
    _command_spec_ CommandSpec spec = {};
    _sandbox_ Sandbox *sandbox = NULL;
    _command_ Command command = {};
    TRY(v1_parse_command(request->json, &spec, err));
    TRY(request_running_sandbox(request, &sandbox, err));
    TRY(command_start(sandbox, &spec, &command, err));
    command_spec_free(&spec); /* as the stream may last for days */
    json_decref(TAKE(request->json));
    return stream_events(request, &command, err);
}

static json_t *describe_process(Str fields) {
    return v1_describe_process(str_head(fields, MAX_SUMMARY));
}

int v1_list_processes(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_t *list;
    TRY(request_running_sandbox(request, &sandbox, err));
    TRY(channel_list(&sandbox->machine.channel, REQ_PROCESSES, MAX_LISTED, describe_process, &list, err));
    return respond(request, 200, json_pack("{so}", "processes", list));
}

static int request_process(const Request *request, Sandbox **sandbox, uint64_t *pid, Error *err) {
    if (str_to_u64(str_from(request->parameters.items[1]), INT32_MAX, pid) < 0)
        return fail(err, -EINVAL, "\"%.50s\" is not a pid; give the number that the command started with",
                    request->parameters.items[1]);
    return request_running_sandbox(request, sandbox, err);
}

/* For a request that carries on a command's streams. To refuse it would break the command, so it waits for as
 * long as the sandbox is paused for want of room. */
static int request_process_patiently(const Request *request, Sandbox **sandbox, uint64_t *pid, Error *err) {
    int r;
    while ((r = request_process(request, sandbox, pid, err)) == -ENOSPC && (*sandbox)->awaits_disk_space) {
        _sandbox_ Sandbox *paused = TAKE(*sandbox);
        while (paused->awaits_disk_space && !paused->remove_requested && !paused->is_unlisted)
            TRY(cond_wait(&paused->changed, NEVER));
    }
    return r;
}

int v1_read_output(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _command_ Command command = {};
    uint64_t pid, offset = 0;
    uint64_t flags = query_flag(request, "own")      ? FLAG_OWN | FLAG_FOLLOW
                     : query_flag(request, "follow") ? FLAG_FOLLOW
                                                     : 0;
    TRY(query_number(request, "offset", &offset, err));
    TRY((flags & FLAG_FOLLOW ? request_process_patiently : request_process)(request, &sandbox, &pid, err));
    TRY(command_attach(sandbox, pid, offset, flags, &command, err));
    return stream_events(request, &command, err);
}

int v1_write_stdin(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _call_ Call call = {};
    _buf_ Buf fields = {}, result = {};
    uint64_t pid, offset = UINT64_MAX;
    TRY(query_number(request, "offset", &offset, err));
    TRY(request_process_patiently(request, &sandbox, &pid, err));

    field_put_uint(&fields, TAG_PID, pid);
    field_put_uint(&fields, TAG_FLAGS, query_flag(request, "close") ? FLAG_CLOSE : 0);
    if (offset != UINT64_MAX)
        field_put_uint(&fields, TAG_OFFSET, offset);
    TRY(call_open(&sandbox->machine.channel, REQ_STDIN, buf_str(&fields), &call, err));
    TRY(request_pass_body(request, &call, &result, err));
    return respond(request, 200,
                   json_pack("{sI}", "offset", (json_int_t)field_uint(buf_str(&result), TAG_OFFSET)));
}

int v1_signal(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint64_t pid;
    int signal;
    TRY(json_extract(request->json, err, "{si !}", "signal", &signal));
    TRY(v1_check_signal(signal, err));
    TRY(request_process(request, &sandbox, &pid, err));
    return command_signal(sandbox, pid, signal, err);
}
