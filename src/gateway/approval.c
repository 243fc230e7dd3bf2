#include "gateway/approval.h"

#include "crypto/primitives.h"

#define WITHDRAW_TIMEOUT (2 * SEC)

enum {
    MAX_PENDING = 32
};

typedef struct {
    Flow *flow;
    HttpStream *guest;
    RandomHex ticket;
    Message request, reply;
    FiberGroup fibers;
    int result;
    Error *err;
} PendingApproval;

static void ask(void *argument) {
    PendingApproval *pending = argument;
    pending->result = rpc_call(pending->flow->gateway->server, "ask", &pending->request, &pending->reply,
                               NEVER, pending->err);
    fiber_group_cancel(&pending->fibers);
}

static void watch_guest(void *argument) {
    PendingApproval *pending = argument;
    if (pending->guest)
        pending->guest->type->wait_hangup(pending->guest);
    else
        socket_wait_hangup(pending->flow->guest.fd);
    fiber_group_cancel(&pending->fibers);
}

static int withdraw(void *argument) {
    PendingApproval *pending = argument;
    return rpc_call(pending->flow->gateway->server, "withdraw",
                    &(Message){.body = json_pack("{ss}", "ticket", pending->ticket.text)}, NULL,
                    WITHDRAW_TIMEOUT, NULL);
}

int approval_ask(Flow *flow, HttpStream *guest, json_t *description, json_t *record, Error *err) {
    json_auto_t *body = description;
    Gateway *gateway = flow->gateway;
    if (gateway->n_pending_approvals == MAX_PENDING)
        return fail(err, -EACCES, "%d requests are waiting for approval already; let those be answered first",
                    MAX_PENDING);

    PendingApproval pending = {flow, guest, random_hex(8), .err = err};
    json_object_update_new(body, json_pack("{ss, ss, si}", "ticket", pending.ticket.text, "host",
                                           flow->host.name, "port", flow->port));
    pending.request.body = TAKE(body);
    gateway->n_pending_approvals++;
    fiber_spawn(&pending.fibers, ask, &pending);
    fiber_spawn(&pending.fibers, watch_guest, &pending);
    int r = fiber_group_wait_below(&pending.fibers, 1, NEVER);
    fiber_group_stop(&pending.fibers);
    if (pending.result == -ECANCELED)
        fiber_shielded(withdraw, &pending);
    gateway->n_pending_approvals--;

    _message_ Message reply = pending.reply;
    if (r < 0 || pending.result == -ECANCELED)
        return fail(err, -ECANCELED, "the client gave up waiting for approval");
    if (pending.result < 0)
        return fail_context(err, -EACCES, "this needs approval, which cannot be requested now");
    json_object_set(record, "approval", json_object_get(reply.body, "id"));
    return json_is_true(json_object_get(reply.body, "approved"))
               ? 0
               : fail(err, -EACCES, "%s", json_text(reply.body, "reason"));
}
