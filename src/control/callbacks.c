#include "control/callbacks.h"

#include "control/admission.h"
#include "control/control.h"
#include "control/templates.h"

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

int callbacks_answer(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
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
