#include "gateway/approval.h"

#include "crypto/primitives.h"

#define WITHDRAW_TIMEOUT (2 * SEC)

enum {
    MAX_HELD = 32
};

typedef struct {
    Flow *flow;
    HttpStream *guest;
    RandomHex ticket;
    Message request, reply;
    FiberGroup fibers;
    int result;
    Error *err;
} Question;

static void ask(void *argument) {
    Question *question = argument;
    question->result = rpc_call(question->flow->gateway->server, "ask", &question->request, &question->reply,
                                NEVER, question->err);
    fiber_group_cancel(&question->fibers);
}

static void watch_guest(void *argument) {
    Question *question = argument;
    if (question->guest)
        question->guest->type->wait_hangup(question->guest);
    else
        socket_wait_hangup(question->flow->guest.fd);
    fiber_group_cancel(&question->fibers);
}

static int withdraw(void *argument) {
    Question *question = argument;
    return rpc_call(question->flow->gateway->server, "withdraw",
                    &(Message){.body = json_pack("{ss}", "ticket", question->ticket.text)}, NULL,
                    WITHDRAW_TIMEOUT, NULL);
}

int approval_ask(Flow *flow, HttpStream *guest, json_t *description, json_t *record, Error *err) {
    json_auto_t *body = description;
    Gateway *gateway = flow->gateway;
    if (gateway->n_held == MAX_HELD)
        return fail(err, -EACCES, "%d requests are waiting for approval already; let those be answered first",
                    MAX_HELD);

    Question question = {flow, guest, random_hex(8), .err = err};
    json_object_update_new(body, json_pack("{ss, ss, si}", "ticket", question.ticket.text, "host",
                                           flow->host.name, "port", flow->port));
    question.request.body = TAKE(body);
    gateway->n_held++;
    fiber_spawn(&question.fibers, ask, &question);
    fiber_spawn(&question.fibers, watch_guest, &question);
    int r = fiber_group_wait_below(&question.fibers, 1, NEVER);
    fiber_group_stop(&question.fibers);
    if (question.result == -ECANCELED)
        fiber_shielded(withdraw, &question);
    gateway->n_held--;

    _message_ Message reply = question.reply;
    if (r < 0 || question.result == -ECANCELED)
        return fail(err, -ECANCELED, "the client gave up waiting for approval");
    if (question.result < 0)
        return fail_context(err, -EACCES, "this needs approval, which nobody can give now");
    json_object_set(record, "approval", json_object_get(reply.body, "id"));
    return json_is_true(json_object_get(reply.body, "approved"))
               ? 0
               : fail(err, -EACCES, "%s", json_text(reply.body, "reason"));
}
