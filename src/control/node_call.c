#include "control/node_call.h"

#include "control/admission.h"
#include "control/control.h"
#include "control/templates.h"

void node_call_free(NodeCall *call) {
    json_decref(TAKE(call->arguments));
    json_decref(TAKE(call->admitted));
    peer_message_free(&call->reply);
}

void node_call_set(NodeCall *call, const char *key, json_t *value) {
    call->arguments = call->arguments ?: json_object();
    json_object_set_new(call->arguments, key, value);
}

json_t *node_call_result(const NodeCall *call, const char *key) {
    return json_incref(json_object_get(call->reply.body, key));
}

int node_call(FleetNode *node, NodeCall *call, Error *err) {
    TRY(node_connect(node, err));
    call->node = node;
    call->ticket = random_u64() >> 1;
    STR_COPY(call->node_name, str_from(node->name));
    node_call_set(call, "caller", caller_to_json(call->caller));
    node_call_set(call, "ticket", json_integer(as_integer(call->ticket)));
    PeerMessage request = {json_incref(call->arguments)};
    buf_append(&request.bytes, call->bytes);
    peer_message_free(&call->reply);

    LIST_INSERT_HEAD(&node->service->calls, call, link);
    int r = peer_call(node->peer, call->method, &request, &call->reply, call->timeout ?: NEVER, err);
    LIST_REMOVE(call, link);
    while (call->n_callbacks > 0)
        cond_wait_shielded(&call->changed);

    const json_t *room = json_object_get(call->reply.body, "room");
    if (json_is_object(room))
        json_object_set(node->report, "room", (json_t *)room);
    return r;
}

static int admit(void *call, PeerMessage *request, PeerMessage *reply, Error *err) {
    return admission_admit(call, json_object_get(request->body, "view"), err);
}

static int give_template(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const NodeCall *call = context;
    const json_t *allowed = json_object_get(call->arguments, "templates");
    json_object_del(request->body, "ticket");
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (json_equal(json_array_get(allowed, i), request->body))
            return templates_read(call->node->service, request->body, reply, err);
    return -EACCES;
}

static int report(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const NodeCall *call = context;
    json_t *event = json_object_get(request->body, "event");
    return call->report && json_is_object(event) ? call->report(call->context, json_incref(event)) : -EACCES;
}

static int commit(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    NodeCall *call = context;
    return call->commit ? TAKE(call->commit)(call, request, err) : -EACCES;
}

int node_calls_answer(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    static const PeerMethod methods[] = {
        {"admit", admit}, {"template", give_template}, {"report", report}, {"commit", commit}, {}};
    const FleetNode *node = context;
    NodeCall *call = LIST_FIRST(&node->service->calls);
    while (call && (call->node != node || call->ticket != json_u64(request->body, "ticket")))
        call = LIST_NEXT(call, link);
    if (!call)
        return fail(err, -ECANCELED, "the request has ended");
    call->n_callbacks++;
    int r = peer_dispatch(methods, call, name, request, reply, err);
    call->n_callbacks--;
    cond_broadcast(&call->changed);
    return r;
}
