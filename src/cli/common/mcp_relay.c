#include "cli/common/mcp_relay.h"

#include <unistd.h>

#include "api/mcp/protocol.h"
#include "base/alloc.h"
#include "cli/common/stdio.h"

#define LAST_ANSWERS_TIMEOUT (5 * SEC)

enum {
    MAX_CALLS = 64,
    MAX_LINE = 32 * MIB, /* well above what the server takes, so that its refusal can be given the right id */
    MAX_ANSWER = 32 * MIB,
    READ_SIZE = 64 * KIB,
};

/* A message from stdin that has not been answered yet. */
typedef struct PendingCall {
    McpRelay *relay;
    Buf line;
    json_t *message; /* NULL if the line is not JSON, which the server reports */
    bool is_cancelled;
    bool is_writing; /* so its fiber must not be cancelled: half a line would corrupt the next */
    FiberGroup fiber;
    LIST_ENTRY(PendingCall) link;
} PendingCall;

/* Consumes `reply`, which may be NULL. */
static void write_reply(McpRelay *relay, json_t *reply) {
    _buf_ Buf line = {};
    if (!reply)
        return;
    json_append(&line, reply);
    json_decref(reply);
    buf_append(&line, STR("\n"));
    if (lock_acquire(&relay->writing, NEVER) < 0)
        return;
    relay->output_result = relay->output_result ?: stdio_write(STDOUT_FILENO, buf_str(&line));
    lock_release(&relay->writing);
}

static int reach_server(const McpRelay *relay, ApiClient *client, Error *err) {
    if (relay->may_start_server)
        return client_connect(client, err);
    int r = client_connect_existing(client, err);
    return r == -ENOENT ? client_reconnect(client, err) : r;
}

/* Passes a notification on at once. Any other event is the answer. */
static int take_event(PendingCall *call, Str data, Buf *answer) {
    json_auto_t *message = NULL;
    if (mcp_parse(data, &message, NULL) < 0 || !mcp_has_method(message, "notifications/progress")) {
        buf_append(answer, data);
        return 0;
    }
    call->is_writing = true;
    write_reply(call->relay, TAKE(message));
    call->is_writing = false;
    return call->is_cancelled ? -ECANCELED : 0;
}

/* The server puts the data of each event on one line. */
static int read_events(ApiClient *client, PendingCall *call, Buf *answer) {
    Buf *lines = &client->lines;
    for (Str piece; TRY(http_read_piece(&client->conn, &client->body, &piece, NEVER, NULL));) {
        buf_append(lines, piece);
        if (buf_len(lines) + buf_len(answer) > MAX_ANSWER)
            return -EFBIG;
        for (Str line, rest; str_has(piece, '\n') && str_cut(buf_str(lines), '\n', &line, &rest);) {
            if (str_strip_prefix(&line, STR("data: ")))
                TRY(take_event(call, line, answer));
            buf_consume(lines, buf_len(lines) - rest.len);
        }
    }
    return 0;
}

static int read_answer(ApiClient *client, PendingCall *call, Buf *answer) {
    return str_equal(http_field(&client->response, STR("Content-Type")), STR("text/event-stream"))
               ? read_events(client, call, answer)
               : http_read_body(&client->conn, &client->body, MAX_ANSWER, answer, NEVER, NULL);
}

/* MCP's own errors come with any status, so this reads the response whatever that is. */
static int exchange(ApiClient *client, PendingCall *call, Buf *answer, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/mcp", call->relay->sandbox);
    _head_ HttpHead head = {.method = STR("POST"),
                            .target = str_from(path),
                            .framing = HTTP_SIZED,
                            .length = buf_len(&call->line)};
    mcp_add_headers(&head, call->message);
    if (mcp_progress_token(call->message))
        http_add_field(&head, STR("Accept"), STR("application/json, text/event-stream"));
    TRY(client_begin(client, &head, err));
    conn_write(&client->conn, buf_str(&call->line), NEVER); /* it may have refused before the end */

    int r = http_read_response(&client->conn, head.method, &client->response, NEVER, NULL);
    client->body = http_body_start(&client->response);
    if (r < 0 || read_answer(client, call, answer) < 0)
        return fail(err, -ECONNRESET, "the connection to Airlock's server was lost; " MCP_OUTCOME_UNKNOWN);
    return 0;
}

static int post(PendingCall *call, json_t **ret, Error *err) {
    McpRelay *relay = call->relay;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _buf_ Buf text = {};
    json_auto_t *answer = NULL;
    while (!relay->is_ready && (mcp_has_method(call->message, "tools/call") || json_is_array(call->message)))
        TRY(cond_wait(&relay->changed, NEVER));
    TRY(reach_server(relay, &client, err));
    TRY(exchange(&client, call, &text, err));
    if (client.response.status == 202)
        return 0;

    mcp_parse(buf_str(&text), &answer, NULL);
    if (!json_is_array(answer) && !json_object_get(answer, "jsonrpc"))
        return client_error_from_reply(answer, err);
    *ret = TAKE(answer);
    return 0;
}

static void run_call(void *argument) {
    PendingCall *call = argument;
    json_t *reply = NULL;
    Error err = {};
    if (post(call, &reply, &err) < 0)
        reply = mcp_failure(call->message, &err);
    if (call->is_cancelled)
        json_decref(TAKE(reply));
    call->is_writing = true;
    write_reply(call->relay, reply);
    buf_free(&call->line);
    json_decref(TAKE(call->message));
}

static void call_free(PendingCall *call) {
    call->is_cancelled = true;
    fiber_group_stop(&call->fiber);
    LIST_REMOVE(call, link);
    call->relay->n_calls--;
    free(call);
}

/* Closing the call's connection is what tells the server to cancel it. */
static void cancel(const McpRelay *relay, const json_t *id) {
    PendingCall *call;
    LIST_FOREACH(call, &relay->calls, link) {
        if (!json_equal(mcp_id(call->message), id))
            continue;
        call->is_cancelled = true;
        if (!call->is_writing)
            fiber_group_cancel(&call->fiber);
    }
}

static void free_calls(McpRelay *relay, bool only_finished) {
    for (PendingCall *call = LIST_FIRST(&relay->calls), *next; call; call = next) {
        next = LIST_NEXT(call, link);
        if (!only_finished || call->fiber.count == 0)
            call_free(call);
    }
}

/* Never waits for room, as the next line may be the one that cancels. */
static void take_line(McpRelay *relay, Str line) {
    json_auto_t *message = NULL;
    Error why;
    free_calls(relay, true);
    if (line.len > MAX_LINE) {
        error_format(&why, "the line exceeds %d MiB; send less", MAX_LINE >> 20);
        write_reply(relay, mcp_failure(NULL, &why));
    } else if (mcp_parse(line, &message, NULL) == 0 && mcp_cancelled_id(message)) {
        cancel(relay, mcp_cancelled_id(message));
    } else if (relay->n_calls == MAX_CALLS) {
        error_format(&why, "%d requests are under way; wait for one to end", MAX_CALLS);
        write_reply(relay, mcp_failure(message, &why));
    } else {
        PendingCall *call = NEW(PendingCall);
        *call = (PendingCall){.relay = relay, .message = TAKE(message)};
        buf_append(&call->line, line);
        LIST_INSERT_HEAD(&relay->calls, call, link);
        relay->n_calls++;
        fiber_spawn(&call->fiber, run_call, call);
    }
}

/* Returns 1, or 0 at the end. Of a line that is too long, it keeps only enough to show that. */
static int read_line(Buf *input, Buf *line) {
    buf_clear(line);
    for (;;) {
        Str part, rest;
        bool is_whole = str_cut(buf_str(input), '\n', &part, &rest);
        buf_append(line, str_head(part, MAX_LINE + 1 - buf_len(line)));
        buf_consume(input, part.len + is_whole);
        if (is_whole)
            return 1;
        if (TRY(stdio_read(STDIN_FILENO, READ_SIZE, input)) == 0)
            return buf_len(line) > 0;
    }
}

static int relay_lines(McpRelay *relay) {
    _buf_ Buf input = {}, line = {};
    while (relay->output_result == 0 && TRY(read_line(&input, &line))) {
        if (buf_len(&line) > 0 && !str_equal(buf_str(&line), STR("\r")))
            take_line(relay, buf_str(&line));
    }
    usec_t deadline = after(LAST_ANSWERS_TIMEOUT);
    PendingCall *call;
    LIST_FOREACH(call, &relay->calls, link)
        fiber_group_wait_below(&call->fiber, 1, deadline);
    return 0;
}

int mcp_relay_run(McpRelay *relay, Error *err) {
    int r = relay_lines(relay), written = relay->output_result;
    free_calls(relay, false);
    if (r < 0 && r != -ECANCELED)
        return fail_code(err, r, "cannot read stdin");
    return written < 0 && written != -EPIPE && written != -ECANCELED
               ? fail_code(err, written, "cannot write to stdout")
               : 0;
}

void mcp_relay_set_ready(McpRelay *relay) {
    relay->is_ready = true;
    cond_broadcast(&relay->changed);
}
