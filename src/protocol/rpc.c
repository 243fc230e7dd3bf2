#include "protocol/rpc.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    VERSION = 1,
    MAX_HANDLERS = 128,
};
#define SEND_TIMEOUT (30 * SEC)

typedef struct Call {
    json_int_t id;
    Message reply;
    LIST_ENTRY(Call) link;
} Call;

struct Rpc {
    int fd;
    const RpcProtocol *protocol;
    void *context;
    bool open;
    Lock sending; /* held for as long as `outgoing` is in use */
    Message outgoing;
    json_int_t last_id;
    LIST_HEAD(, Call) calls;
    FiberGroup fibers, sender;
    Cond changed;
};

typedef struct {
    Rpc *rpc;
    Message request;
} Incoming;

/* Replaces an envelope with the body inside it. */
static void unwrap(Message *message) {
    json_auto_t *envelope = message->body;
    json_t *body = json_object_get(envelope, "body");
    message->body = json_is_object(body) ? json_incref(body) : json_object();
}

static int run_method(const RpcProtocol *protocol, void *context, Message *request, Message *reply,
                      Error *err) {
    if (json_integer_value(json_object_get(request->body, "v")) != VERSION)
        return fail(err, -EPROTONOSUPPORT,
                    "two Airlock processes are of different versions; run `airlock shutdown`");
    for (const RpcMethod *method = protocol->methods; method && method->name; method++) {
        if (streq(method->name, json_text(request->body, "call"))) {
            unwrap(request);
            return method->handle(context, request, reply, err);
        }
    }
    return fail(err, -EOPNOTSUPP, "there is no such call");
}

json_t *rpc_failure_to_json(int result, const Error *err) {
    const char *code = error_code_name(result);
    return json_pack("{si, ss*, so}", "errno", code ? EIO : -result, "code", code, "error",
                     json_sanitized(str_from(error_message(result, err))));
}

static void answer(const RpcProtocol *protocol, void *context, Message *request, Message *reply) {
    json_int_t id = json_integer_value(json_object_get(request->body, "id"));
    Error err = {};
    int r = run_method(protocol, context, request, reply, &err);
    if (r >= 0) {
        reply->body = json_pack("{si, sI, so*}", "v", VERSION, "id", id, "body", reply->body);
        return;
    }
    message_free(reply);
    reply->body = json_pack("{si, sI}", "v", VERSION, "id", id);
    json_object_update_new(reply->body, rpc_failure_to_json(r, &err));
}

static void mark_closed(Rpc *rpc) {
    rpc->open = false;
    shutdown(rpc->fd, SHUT_RDWR);
    cond_broadcast(&rpc->changed);
}

static void send_outgoing(void *argument) {
    Rpc *rpc = argument;
    if (message_send(rpc->fd, &rpc->outgoing, after(SEND_TIMEOUT)) < 0)
        mark_closed(rpc); /* half a message may have gone */
    message_free(&rpc->outgoing);
    lock_release(&rpc->sending);
}

/* Waits for earlier messages, then takes over `message`. A separate fiber sends it, so that it goes out whole
 * even if the caller is cancelled, and the connection stays usable for other calls. */
static int queue_message(Rpc *rpc, Message *message, usec_t deadline) {
    TRY(lock_acquire(&rpc->sending, deadline));
    if (!rpc->open) {
        lock_release(&rpc->sending);
        return -ENOTCONN;
    }
    rpc->outgoing = *message;
    *message = (Message){};
    fiber_spawn(&rpc->sender, send_outgoing, rpc);
    return 0;
}

static void handle(void *argument) {
    _free_ Incoming *incoming = argument;
    _message_ Message reply = {};
    answer(incoming->rpc->protocol, incoming->rpc->context, &incoming->request, &reply);
    message_free(&incoming->request);
    queue_message(incoming->rpc, &reply, NEVER);
}

static void deliver(Rpc *rpc, Message *reply) {
    Call *call;
    LIST_FOREACH(call, &rpc->calls, link) {
        if (call->id == json_integer_value(json_object_get(reply->body, "id")) && !call->reply.body) {
            call->reply = *reply;
            cond_broadcast(&rpc->changed);
            return;
        }
    }
    message_free(reply);
}

static int dispatch_messages(Rpc *rpc) {
    for (;;) {
        Message message;
        TRY(fiber_group_wait_below(&rpc->fibers, MAX_HANDLERS, NEVER));
        TRY(message_receive(rpc->fd, rpc->protocol->limit, !rpc->protocol->is_gateway, &message, NEVER));
        if (json_object_get(message.body, "call")) {
            Incoming *incoming = NEW(Incoming);
            *incoming = (Incoming){rpc, message};
            fiber_spawn(&rpc->fibers, handle, incoming);
        } else {
            deliver(rpc, &message);
        }
    }
}

static void read_messages(void *argument) {
    Rpc *rpc = argument;
    int r = dispatch_messages(rpc);
    mark_closed(rpc);
    if (r != -ECANCELED && rpc->protocol->on_close)
        rpc->protocol->on_close(rpc->context);
}

Rpc *rpc_new(int fd, const RpcProtocol *protocol, void *context) {
    Rpc *rpc = NEW(Rpc);
    *rpc = (Rpc){.fd = fd, .protocol = protocol, .context = context, .open = true};
    fiber_spawn(&rpc->fibers, read_messages, rpc);
    return rpc;
}

static int exchange(Rpc *rpc, Message *request, const Call *call, usec_t deadline) {
    TRY(queue_message(rpc, request, deadline));
    while (!call->reply.body)
        TRY(rpc->open ? cond_wait(&rpc->changed, deadline) : ERR_UNAVAILABLE);
    return 0;
}

int rpc_failure_from_json(const json_t *body, Error *err) {
    json_int_t number = json_integer_value(json_object_get(body, "errno"));
    int named = error_code_from_name(json_text(body, "code"));
    return fail(err,
                named
                    ?: number > 0 && number < 4096 ? (int)-number
                                                   : -EPROTO,
                "%s", json_text(body, "error"));
}

int rpc_call(Rpc *rpc, const char *name, Message *request, Message *reply, usec_t timeout, Error *err) {
    _message_ Message outgoing = *request;
    *request = (Message){};
    if (!rpc)
        return fail(err, ERR_UNAVAILABLE, "a part of Airlock is not running; try again in a moment");

    Call call = {.id = ++rpc->last_id};
    outgoing.body =
        json_pack("{si, sI, ss, so*}", "v", VERSION, "id", call.id, "call", name, "body", outgoing.body);
    LIST_INSERT_HEAD(&rpc->calls, &call, link);
    int r = exchange(rpc, &outgoing, &call, after(timeout));
    LIST_REMOVE(&call, link);
    cond_broadcast(&rpc->changed);

    _message_ Message incoming = call.reply;
    if (r == ERR_UNAVAILABLE)
        return fail(err, r, "%s is not running; try again in a moment", rpc->protocol->peer);
    if (r < 0)
        return fail_code(err, r, "%s did not answer", rpc->protocol->peer);
    if (json_object_get(incoming.body, "errno"))
        return rpc_failure_from_json(incoming.body, err);
    if (reply) {
        unwrap(&incoming);
        *reply = incoming;
        incoming = (Message){};
    }
    return 0;
}

int rpc_call_once(const char *path, const RpcProtocol *protocol, const char *name, Message *request,
                  Message *reply, usec_t timeout, Error *err) {
    int fd = unix_connect(AT_FDCWD, path);
    _rpc_ Rpc *rpc = fd < 0 ? NULL : rpc_new(fd, protocol, NULL);
    return rpc_call(rpc, name, request, reply, timeout, err);
}

bool rpc_is_open(const Rpc *rpc) {
    return rpc && rpc->open;
}

int rpc_wait_closed(Rpc *rpc) {
    while (rpc->open)
        TRY(cond_wait(&rpc->changed, NEVER));
    return 0;
}

void rpc_free(Rpc *rpc) {
    if (!rpc)
        return;
    mark_closed(rpc);
    fiber_group_stop(&rpc->fibers);
    fiber_group_stop(&rpc->sender);
    while (!LIST_EMPTY(&rpc->calls))
        cond_wait_shielded(&rpc->changed);
    fd_close(&rpc->fd);
    free(rpc);
}

void rpc_serve(int fd, const RpcProtocol *protocol, void *context) {
    _rpc_ Rpc *rpc = rpc_new(fd, protocol, context);
    rpc_wait_closed(rpc);
}

int rpc_serve_one(int fd, const RpcProtocol *protocol, void *context, usec_t timeout) {
    _message_ Message request = {}, reply = {};
    TRY(message_receive(fd, protocol->limit, !protocol->is_gateway, &request, after(timeout)));
    answer(protocol, context, &request, &reply);
    return message_send(fd, &reply, after(timeout));
}
