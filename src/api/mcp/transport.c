#include "api/mcp/transport.h"

#include "api/mcp/protocol.h"
#include "api/router.h"

#define HEARTBEAT (5 * SEC)
#define PROGRESS_INTERVAL (2 * SEC)

typedef struct Post {
    Request *request;
    McpTarget target;
    json_t *message;
    McpReply reply;
    Excerpt output; /* the end of it, for progress notifications */
    FiberGroup worker;
    LIST_ENTRY(Post) link;
} Post;

static LIST_HEAD(, Post) in_progress;

static void post_free(Post *post) {
    guest_close(post->target.guest);
    json_decref(post->message);
    json_decref(post->reply.body);
    excerpt_free(&post->output);
}

static bool is_cancelled_by(const Post *post, const Post *notice) {
    return streq(mcp_target_id(&post->target), mcp_target_id(&notice->target)) &&
           !mcp_own_version(post->message) &&
           streq(caller_key_id(post->target.caller), caller_key_id(notice->target.caller)) &&
           json_equal(mcp_id(post->message), mcp_cancelled_id(notice->message));
}

/* Before the stateless revision, a client cancels a request by sending a notification, not by hanging up. Two
 * clients that share a key and a sandbox may be using the same request id; then neither is cancelled. */
static void honour_cancellation(const Post *notice) {
    Post *post, *found = NULL;
    LIST_FOREACH(post, &in_progress, link) {
        if (!is_cancelled_by(post, notice))
            continue;
        if (found)
            return;
        found = post;
    }
    if (found)
        fiber_group_cancel(&found->worker);
}

static void answer_post(void *argument) {
    Post *post = argument;
    LIST_INSERT_HEAD(&in_progress, post, link);
    post->reply = mcp_answer(&post->target, &post->request->head, post->message);
    LIST_REMOVE(post, link);
}

static int send_event(Request *request, const json_t *message) {
    _buf_ Buf event = {};
    buf_append(&event, STR("event: message\ndata: "));
    json_append(&event, message);
    buf_append(&event, STR("\n\n"));
    return respond_bytes(request, buf_str(&event));
}

static int send_progress(const Post *post, usec_t began) {
    json_auto_t *notification =
        mcp_progress(post->message, (clock_now() - began) / SEC, buf_str(&post->output.last));
    return send_event(post->request, notification);
}

/* Clients and proxies give up on a silent response, so a slow one becomes a stream of events. */
static int await_reply(Post *post) {
    Request *request = post->request;
    bool may_stream = http_field_lists(&request->head, STR("Accept"), STR("text/event-stream"));
    usec_t began = clock_now(), interval = post->target.progress ? PROGRESS_INTERVAL : HEARTBEAT;
    for (;;) {
        int r = fiber_group_wait_below(&post->worker, 1, may_stream ? after(interval) : NEVER);
        if (r != -ETIMEDOUT)
            return r;
        if (!request->streaming)
            TRY(respond_begin(request, STR("text/event-stream")));
        TRY(post->target.progress ? send_progress(post, began) : respond_bytes(request, STR(":\n\n")));
    }
}

static int send_reply(Request *request, McpReply *reply) {
    if (!request->streaming)
        return respond(request, reply->status, TAKE(reply->body));
    return reply->body ? send_event(request, reply->body) : 0;
}

/* If the body is not JSON, this sets the reply and leaves the message NULL. */
static int read_message(Post *post, Error *err) {
    _buf_ Buf text = {};
    Error why;
    TRY(router_read_json_text(post->request, &text, err));
    if (mcp_parse(buf_str(&text), &post->message, &why) < 0)
        post->reply = mcp_parse_error(&why);
    return 0;
}

int mcp_serve(Request *request, Error *err) {
    _cleanup_(post_free) Post post = {.request = request,
                                      .target.caller = &request->caller,
                                      .output = {.head_limit = TEXT_LOOKAHEAD, .tail_limit = KIB}};

    /* Browsers send an Origin, and no web page needs MCP, not even the console. */
    if (http_field(&request->head, STR("Origin")).ptr)
        return fail(err, -EACCES, "a web page may not use MCP here; use a client that sends no Origin");
    TRY(read_message(&post, err));
    TRY(service_open_guest(&request->caller, request_id(request), 0, &post.target.guest, err));
    post.target.has_browser = guest_require_browser(post.target.guest, NULL) == 0;
    post.target.progress = mcp_progress_token(post.message) ? &post.output : NULL;
    if (mcp_cancelled_id(post.message))
        honour_cancellation(&post);
    if (post.message)
        fiber_spawn(&post.worker, answer_post, &post);

    int r = await_reply(&post);
    fiber_group_stop(&post.worker);
    return r < 0 ? r : send_reply(request, &post.reply);
}
