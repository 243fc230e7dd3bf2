#include "control/node_call.h"

#include "control/control.h"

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
    int r = peer_call(node->peer, call->method, &request, &call->reply, call->timeout ?: NODE_CALL_TIMEOUT, err);
    LIST_REMOVE(call, link);
    while (call->n_callbacks > 0)
        cond_wait_shielded(&call->changed);

    const json_t *room = json_object_get(call->reply.body, "room");
    if (json_is_object(room))
        json_object_set(node->report, "room", (json_t *)room);
    return r;
}
