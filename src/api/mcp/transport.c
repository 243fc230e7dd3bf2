/* MCP's Streamable HTTP transport, with no sessions: one message to a POST, and its answer in the response.
 */
#include "api/mcp/protocol.h"
#include "api/router.h"
#include "api/v1/v1.h"

#define HEARTBEAT (5 * SEC)

typedef struct Post {
    Request *request;
    Sandbox *sandbox;
    json_t *message;
    McpReply reply;
    FiberGroup worker;
    LIST_ENTRY(Post) link;
} Post;

static LIST_HEAD(, Post) under_way;

static void post_free(Post *post) {
    sandbox_unref(post->sandbox);
    json_decref(post->message);
    json_decref(post->reply.body);
}

static bool is_cancelled_by(const Post *post, const Post *notice) {
    return post->sandbox == notice->sandbox && !mcp_own_version(post->message) &&
           streq(json_text(post->request->caller.key, "id"), json_text(notice->request->caller.key, "id")) &&
           json_equal(mcp_id(post->message), mcp_cancelled_id(notice->message));
}

/* Before the stateless revision, a client cancels with a message and does not hang up. Two that share a key
 * and a sandbox may be using the same id, and then neither is stopped. */
static void honour_cancellation(const Post *notice) {
    Post *post, *found = NULL;
    LIST_FOREACH(post, &under_way, link) {
        if (!is_cancelled_by(post, notice))
            continue;
        if (found)
            return;
        found = post;
    }
    if (found)
        fiber_group_cancel(&found->worker);
}

static void work(void *argument) {
    Post *post = argument;
    LIST_INSERT_HEAD(&under_way, post, link);
    post->reply = mcp_answer(post->sandbox, &post->request->head, post->message);
    LIST_REMOVE(post, link);
}

/* Clients and proxies give up on a silent response, so a slow one becomes a stream of events. */
static int await_reply(Post *post) {
    Request *request = post->request;
    bool may_stream = http_field_lists(&request->head, STR("Accept"), STR("text/event-stream"));
    for (;;) {
        int r = fiber_group_wait_below(&post->worker, 1, may_stream ? after(HEARTBEAT) : NEVER);
        if (r != -ETIMEDOUT)
            return r;
        if (!request->streaming)
            TRY(respond_begin(request, STR("text/event-stream")));
        TRY(respond_bytes(request, STR(":\n\n")));
    }
}

static int send_reply(Request *request, McpReply *reply) {
    _buf_ Buf event = {};
    if (!request->streaming)
        return respond(request, reply->status, TAKE(reply->body));
    if (!reply->body)
        return 0;
    buf_append(&event, STR("event: message\ndata: "));
    json_append(&event, reply->body);
    buf_append(&event, STR("\n\n"));
    return respond_bytes(request, buf_str(&event));
}

/* Leaves a reply instead of a message if the body is not JSON. */
static int read_message(Post *post, Error *err) {
    _buf_ Buf text = {};
    Error why;
    TRY(router_read_json_text(post->request, &text, err));
    if (mcp_parse(buf_str(&text), &post->message, &why) < 0)
        post->reply = mcp_parse_error(&why);
    return 0;
}

int mcp_serve(Request *request, Error *err) {
    _cleanup_(post_free) Post post = {.request = request};

    /* No page has a use for it, not even the console. */
    if (http_field(&request->head, STR("Origin")).ptr)
        return fail(err, -EACCES, "a web page may not use MCP here; use a client that sends no Origin");
    TRY(read_message(&post, err));
    TRY(request_sandbox(request, &post.sandbox, err));
    if (mcp_cancelled_id(post.message))
        honour_cancellation(&post);
    if (post.message)
        fiber_spawn(&post.worker, work, &post);

    int r = await_reply(&post);
    fiber_group_stop(&post.worker);
    return r < 0 ? r : send_reply(request, &post.reply);
}
