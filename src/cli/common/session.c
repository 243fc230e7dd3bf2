#include "cli/common/session.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/signals.h"
#include "cli/common/stdio.h"
#include "crypto/primitives.h"

#define GRACE_PERIOD (10 * SEC)

enum {
    INPUT_PIECE = 256 * KIB,
    STATUS_SIGNALLED = 128,
};

static char *process_path(const Session *session, const char *rest, uint64_t offset) {
    _free_ char *base = api_path("/v1/sandboxes/{}/processes/{}", session->sandbox, session->pid);
    return xasprintf("%s/%soffset=%" PRIu64, base, rest, offset);
}

/* For requests that are safe to repeat. The connection is made, or made again, as needed. */
static int post_with_retry(ApiClient *client, const char *path, Str body) {
    Error err;
    int r = client->conn.fd < 0 ? client_connect_existing(client, &err) : 0;
    for (bool connected = r == 0;; connected = true) {
        if (connected && (r = client_send(client, "POST", path, body, &err)) == 0)
            r = client_read_json(client, NULL, &err);
        if (connected && r != -ECONNRESET)
            return r;
        TRY(client_reconnect(client, &err));
    }
}

/* Ends quietly when the command stops reading, as a pipe would. */
static void pass_stdin(void *argument) {
    const Session *session = argument;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _buf_ Buf piece = {};
    for (uint64_t offset = 0;; offset += buf_len(&piece), buf_clear(&piece)) {
        int n = session->streams.read ? session->streams.read(session->streams.context, &piece)
                                      : stdio_read(STDIN_FILENO, INPUT_PIECE, &piece);
        if (n < 0 && n != -ECANCELED)
            log_line("cannot read stdin: %s", error_text(n));
        _free_ char *path = process_path(session, n > 0 ? "stdin?" : "stdin?close&", offset);
        if (n == -ECANCELED || post_with_retry(&client, path, buf_str(&piece)) < 0 || n <= 0)
            return;
    }
}

static void pass_signal(void *argument) {
    Session *session = argument;
    while (!session->interrupted)
        if (cond_wait(&session->changed, NEVER) < 0)
            return;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/processes/{}/signal", session->sandbox, session->pid);
    _free_ char *body = xasprintf("{\"signal\": %d}", session->interrupted);
    post_with_retry(&client, path, str_from(body));
}

int session_show(int fd, Str bytes, Error *err) {
    int r = stdio_write(fd, bytes);
    if (r == -EPIPE)
        return STATUS_SIGNALLED + SIGPIPE;
    return r < 0 ? fail_code(err, r == -ECONNRESET ? -EIO : r, "cannot pass on the command's output")
                 : SESSION_RUNNING;
}

static int on_exit_event(const json_t *event) {
    static const struct {
        const char *key, *explanation;
    } endings[] = {
        {"timed_out", "the command reached its timeout and was killed"},
        {"out_of_memory", "the command ran out of memory; give the sandbox more with --memory"},
        {"out_of_processes", "the command ran out of processes; their limit grows with --memory"},
    };
    FOR_EACH(ending, endings)
        if (json_is_true(json_object_get(event, ending->key)))
            log_line("%s", ending->explanation);
    return (uint8_t)json_integer_value(json_object_get(event, "status"));
}

int session_on_event(Session *session, const json_t *event, Error *err) {
    const char *kind = json_text(event, "event");
    uint64_t before = session->offset;
    session->offset = (uint64_t)json_integer_value(json_object_get(event, "offset"));

    if (streq(kind, "stdout") || streq(kind, "stderr")) {
        _buf_ Buf bytes = {};
        if (base64_decode(&bytes, str_from(json_text(event, "data"))) < 0)
            return fail(err, -EPROTO, "the server sent malformed output");
        int fd = streq(kind, "stdout") ? STDOUT_FILENO : STDERR_FILENO;
        if (session->streams.write)
            return session->streams.write(session->streams.context, fd, buf_str(&bytes)) ?: SESSION_RUNNING;
        return session_show(fd, buf_str(&bytes), err);
    }
    if (streq(kind, "gap"))
        log_line("%" PRIu64 " bytes of output are no longer kept", session->offset - before);
    if (streq(kind, "started") && !session->pid[0]) {
        snprintf(session->pid, sizeof(session->pid), "%d",
                 (int)json_integer_value(json_object_get(event, "pid")));
        fiber_spawn(&session->helpers, pass_signal, session);
        if (session->passes_stdin)
            fiber_spawn(&session->helpers, pass_stdin, session);
    }
    return streq(kind, "exit") ? on_exit_event(event) : streq(kind, "running") ? 0 : SESSION_RUNNING;
}

static int follow(Session *session, ApiClient *client, Error *err) {
    int status = SESSION_RUNNING;
    while (status == SESSION_RUNNING) {
        json_auto_t *event = NULL;
        if (TRY(client_read_line(client, &event, err)) == 0)
            return fail(err, -EPROTO, "the server ended the command's output without an exit status");
        status = session_on_event(session, event, err);
    }
    return status;
}

static int attach(const Session *session, ApiClient *client, Error *err) {
    _free_ char *path = process_path(session,
                                     session->owns      ? "output?own&"
                                     : session->follows ? "output?follow&"
                                                        : "output?",
                                     session->offset);
    return client_send(client, "GET", path, STR(""), err);
}

/* `result` is that of the request that began the stream. */
static int follow_with_retry(Session *session, ApiClient *client, int result, Error *err) {
    for (;; result = client_reconnect(client, err) ?: attach(session, client, err)) {
        if (result == 0)
            result = follow(session, client, err);
        if (result != -ECONNRESET || !session->pid[0])
            return result;
    }
}

int session_exec(Session *session, ApiClient *client, json_t *request, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/exec", session->sandbox);
    return follow_with_retry(session, client, client_send_json(client, "POST", path, request, err), err);
}

int session_watch(Session *session, ApiClient *client, Error *err) {
    return follow_with_retry(session, client, attach(session, client, err), err);
}

typedef struct {
    Session *session;
    int (*work)(void *, Error *);
    void *argument;
    Error *err;
    int signals, result;
    FiberGroup worker;
} Interruptible;

static void run_work(void *argument) {
    Interruptible *job = argument;
    job->result = job->work(job->argument, job->err);
}

static void watch_signals(void *argument) {
    Interruptible *job = argument;
    if (fd_wait(job->signals, POLLIN, NEVER) < 0)
        return;
    job->session->interrupted = signals_read(job->signals);
    cond_broadcast(&job->session->changed);
    fd_wait(job->signals, POLLIN, after(GRACE_PERIOD));
    fiber_group_cancel(&job->worker);
}

int session_run_interruptible(Session *session, int (*work)(void *, Error *), void *argument, Error *err) {
    struct sigaction hangup;
    bool under_nohup = sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN;
    _close_ int signals = TRY(SIGNALS_OPEN(SIGINT, SIGTERM, under_nohup ? 0 : SIGHUP));
    Interruptible job = {
        .session = session, .work = work, .argument = argument, .err = err, .signals = signals};
    _group_ FiberGroup watcher = {};
    fiber_spawn(&job.worker, run_work, &job);
    fiber_spawn(&watcher, watch_signals, &job);
    fiber_group_wait_below(&job.worker, 1, NEVER);
    fiber_group_stop(&session->helpers);
    return job.result < 0 && session->interrupted ? STATUS_SIGNALLED + session->interrupted : job.result;
}
