#include "sandbox/service.h"

#include "sandbox/command.h"

#define RETRY_TIME (500 * MSEC)
#define SETTLING_TIME (1 * SEC) /* for a start command that has no ready command */

enum {
    QUOTED_TAIL = 400,
    MAX_ARGUMENTS = 4096,
};

typedef struct {
    uint64_t pid;
    CommandEvent end;
    Buf tail; /* of its output */
} Outcome;

static void outcome_free(Outcome *outcome) {
    buf_free(&outcome->tail);
}

static void keep_tail(Buf *tail, Str output) {
    for (size_t i = output.len - MIN(output.len, QUOTED_TAIL); i < output.len; i++)
        buf_append(tail, output.ptr[i] == '\n' ? STR(" ") : (Str){output.ptr + i, 1});
    buf_consume(tail, buf_len(tail) - MIN(buf_len(tail), QUOTED_TAIL));
}

static int follow(Channel *channel, GuestMessage request, Str fields, usec_t deadline, Outcome *ret,
                  Error *err) {
    _call_ Call call = {};
    MuxMessage message = {};
    TRY(call_open(channel, request, fields, &call, err));
    for (buf_clear(&ret->tail); message.kind != MSG_DONE;) {
        TRY(clock_now() < deadline ? call_receive(&call, &message, deadline, err) : call_protocol_error(err));
        if (message.kind == MSG_STARTED)
            ret->pid = field_uint(message.payload, TAG_PID);
        if (message.kind == MSG_STDOUT || message.kind == MSG_STDERR)
            keep_tail(&ret->tail, message.payload);
    }
    ret->end = command_outcome(message.payload);
    return 0;
}

static int run(Channel *channel, const json_t *settings, const char *key, CommandSpec spec, Outcome *ret,
               Error *err) {
    json_auto_t *env = json_object();
    _strv_ Strv argv = {};
    _buf_ Buf fields = {};
    TRY(env_of_template(settings, env, err));
    TRY(json_to_strv(json_object_get(settings, key), key, MAX_ARGUMENTS, &argv, err));
    spec.argv = argv;
    spec.cwd = json_text(settings, "workdir");
    command_encode(&spec, env, json_text(settings, "user"), &fields);
    return follow(channel, REQ_EXEC, buf_str(&fields), after(spec.timeout + GUEST_REPLY_TIMEOUT), ret, err);
}

/* One that ends with 0 may have left a daemon behind. */
static int check_start(Channel *channel, Outcome *start, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_PID, start->pid);
    if (start->pid == 0 || (start->end.kind == COMMAND_EXITED && start->end.status == 0))
        return 0;
    TRY(follow(channel, REQ_ATTACH, buf_str(&fields), after(GUEST_REPLY_TIMEOUT), start, err));
    if (start->end.kind == COMMAND_EXITED && start->end.status != 0)
        return fail(err, -EINVAL, "its start command exited with %d: %s", start->end.status,
                    buf_cstr(&start->tail));
    return 0;
}

int service_bring_up(Channel *channel, const json_t *settings, Error *err) {
    _cleanup_(outcome_free) Outcome start = {}, ready = {};
    usec_t patience = 0;
    TRY(duration_from_request(settings, "ready_timeout", DAY, &patience, err));
    if (json_object_get(settings, "start"))
        TRY(run(channel, settings, "start", (CommandSpec){.flags = FLAG_SERVICE}, &start, err));
    if (!json_object_get(settings, "ready"))
        return start.pid ? fiber_sleep(SETTLING_TIME) ?: check_start(channel, &start, err) : 0;

    for (usec_t deadline = after(patience), now; (now = clock_now()) < deadline;) {
        TRY(run(channel, settings, "ready",
                (CommandSpec){.timeout = deadline - now, .flags = FLAG_OWN | FLAG_FOLLOW}, &ready, err));
        TRY(check_start(channel, &start, err));
        if (ready.end.status == 0)
            return 0;
        TRY(fiber_sleep(RETRY_TIME));
    }
    return fail(err, -EINVAL,
                "its ready command did not succeed in %d seconds: %s; check it, or raise --ready-timeout",
                (int)(patience / SEC), buf_len(&ready.tail) ? buf_cstr(&ready.tail) : buf_cstr(&start.tail));
}
