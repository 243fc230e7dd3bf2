/* The calls of service/sandboxes.h that create a sandbox. It takes one call to a node, which calls back to
 * have the sandbox admitted, and answers once it has started. */
#include "node/create.h"
#include "control/control.h"
#include "control/leases.h"
#include "control/sandbox_call.h"
#include "control/secrets.h"
#include "control/templates.h"
#include "image/stock.h"
#include "sandbox/spec.h"

#define ADMISSION_TIMEOUT (1 * MINUTE) /* for the node to ask */

struct Creation {
    Caller caller;
    NodeCall call;
    json_t *secrets, *warnings;
    json_t *earlier; /* the row of the sandbox that this request has made already, or NULL */
    Lease *lease;

    FleetNode *node;
    FiberGroup calling;
    bool has_ended;
    int result;
    Error why;
};

static void creation_free(Creation *creation) {
    if (!creation)
        return;
    fiber_group_stop(&creation->calling);
    lease_release(creation->lease);
    fleet_node_unref(creation->node);
    node_call_free(&creation->call);
    caller_free(&creation->caller);
    json_decref(creation->secrets);
    json_decref(creation->warnings);
    json_decref(creation->earlier);
    free(creation);
}
DEFINE_CLEANUP(Creation *, creation_free)

/* Returns 1 if the request has been made before. */
static int find_earlier(Creation *creation, Error *err) {
    const Idempotency *idempotency = &creation->call.admissions.idempotency;
    const Caller *caller = &creation->caller;
    if (!*idempotency->key.hex ||
        !TRY(QUERY_ROW(
            caller->service, &creation->earlier, err,
            "SELECT " ROW_COLUMNS
            " FROM located WHERE tenant = $1 AND key = $2 AND idempotency_key = $3 AND NOT is_removing",
            "[s, s, s]", caller->tenant, caller_key_id(caller), idempotency->key.hex)))
        return 0;
    return streq(json_text(creation->earlier, "request_digest"), idempotency->request.hex)
               ? 1
               : idempotency_key_is_taken(err);
}

static void run_call(void *argument) {
    Creation *creation = argument;
    creation->result = node_call(creation->node, &creation->call, &creation->why);
    creation->has_ended = true;
    cond_broadcast(&creation->call.changed);
}

/* Returns once the sandbox has been admitted, or the node has refused it. */
static int try_node(Creation *creation, uint64_t memory, Error *err) {
    creation->has_ended = false;
    creation->call.admissions.count = 1;
    creation->node->reserved_memory += memory;
    fiber_spawn(&creation->calling, run_call, creation);
    int r = 0;
    while (r == 0 && !creation->call.admitted && !creation->has_ended) {
        r = cond_wait(&creation->call.changed, after(ADMISSION_TIMEOUT));
        r = r == -ETIMEDOUT && creation->call.admissions.count == 0 && creation->call.n_callbacks > 0 ? 0 : r;
    }
    if (r == -ETIMEDOUT) {
        fiber_group_stop(&creation->calling);
        creation->node->avoided_until = after(ADMISSION_TIMEOUT);
        r = fail(err, ERR_UNAVAILABLE, "the node %s does not answer; try again", creation->node->name);
    }
    creation->node->reserved_memory -= memory;

    /* Until its next report, the node's room has to show the sandbox. */
    json_t *promised = json_object_get(json_object_get(creation->node->report, "room"), "promised");
    if (creation->call.admitted && !creation->has_ended)
        json_object_set_new(promised, "memory",
                            json_integer(as_integer(json_u64(promised, "memory") + memory)));
    return r < 0 || creation->call.admitted
               ? r
               : fail(err, creation->result ?: -EPROTO, "%s", creation->why.message);
}

static int place(Creation *creation, Demand *demand, Error *err) {
    int refused = 0;
    for (;;) {
        Error why = {};
        fleet_node_unref(TAKE(creation->node));
        int r = placement_choose(creation->caller.service, demand, &creation->node, &why);
        if (r < 0)
            return refused && r == ERR_HOST_FULL ? refused : fail(err, r, "%s", why.message);
        r = try_node(creation, demand->size.memory, &why);

        /* One node that it would fit on later outweighs any that it never would. */
        if (r < 0 && (refused != ERR_HOST_FULL || !is_worth_another_node(r)))
            refused = fail(err, r, "%s", why.message);
        bool never_asked = r == ERR_UNAVAILABLE && creation->call.admissions.count > 0;
        if (!is_worth_another_node(r) && !never_asked)
            return r;
    }
}

static int begin(Creation *creation, const CreateRequest *request, Error *err) {
    const Caller *caller = &creation->caller;
    NodeCall *call = &creation->call;
    json_auto_t *template = NULL;
    const char *name = json_string_value(json_object_get(request->settings, "template")) ?: BASE_TEMPLATE;
    TRY(templates_find(caller->service, caller->tenant, name, &template, err));
    node_call_add_template(call, template);
    TRY(secrets_offer(call, json_object_get(request->settings, "policy"), &creation->secrets, err));
    call->admissions.secrets = creation->secrets;
    call->admissions.volumes = json_object_get(json_object_get(call->arguments, "settings"), "volumes");
    call->admissions.lease = json_flag(request->settings, "leased") ? random_u64() >> 1 | 1 : 0;

    const Template described = template_of_row(template);
    Demand demand = {template_size(&described), caller->tenant, name, json_text(template, "digest"),
                     json_object_get(described.settings, "platform")};
    TRY(size_from_request(request->settings, &demand.size, err));
    int r = place(creation, &demand, err);
    if (call->admitted && call->admissions.lease)
        creation->lease = lease_new(caller->service, json_text(call->admitted, "id"), call->admissions.lease);
    return r < 0 && call->was_conflict ? find_earlier(creation, err) ?: r : r;
}

int service_create_sandbox(const Caller *caller, const CreateRequest *request, Creation **ret, Error *err) {
    TRY(caller_require(caller, MAY_USE, NULL, err));
    _cleanup_(creation_freep) Creation *creation = NEW(Creation);
    Idempotency *idempotency = &creation->call.admissions.idempotency;
    *creation = (Creation){caller_copy(caller), {&creation->caller, "create"}, .warnings = json_array()};
    TRY(idempotency_of(request->idempotency_key, request->original, idempotency, err));
    creation->call.arguments =
        json_pack("{sO, ss*, si, sO*, sb}", "settings", request->settings, "idempotency_key",
                  *idempotency->key.hex ? idempotency->key.hex : NULL, "on_timeout", request->on_timeout,
                  "annotations", request->annotations, "is_helper", request->is_helper);
    TRY(find_earlier(creation, err) ?: begin(creation, request, err));
    *ret = TAKE(creation);
    return 0;
}

const char *creation_id(const Creation *creation) {
    return json_text(creation->earlier ?: creation->call.admitted, "id");
}

json_t *creation_describe(const Creation *creation) {
    const NodeCall *call = &creation->call;
    if (creation->earlier)
        return row_describe(creation->earlier);
    return description_on(json_copy(json_object_get(call->reply.body, "result") ?: call->admitted),
                          call->node_name);
}

json_t *creation_warnings(const Creation *creation) {
    return json_object_get(creation->call.reply.body, "warnings") ?: creation->warnings;
}

int creation_wait(Creation *creation, Error *err) {
    if (creation->earlier)
        return sandbox_await_started(&creation->caller, &creation->earlier, err);
    TRY(fiber_group_wait_below(&creation->calling, 1, NEVER));
    return creation->result < 0 ? fail(err, creation->result, "%s", creation->why.message) : 0;
}

int creation_take_lease(Creation *creation, Lease **held, Error *err) {
    if (creation->earlier && json_flag(row_view(creation->earlier, "info"), "leased"))
        return service_take_lease(&creation->caller, creation_id(creation), held, err);
    TRY(creation->lease ? lease_hold(creation->lease, held, err) : 0);
    creation->lease = NULL;
    return 0;
}

static void abandon(void *argument) {
    _cleanup_(creation_freep) Creation *creation = argument;
    json_auto_t *row = NULL;
    fiber_group_stop(&creation->calling);
    if (!*creation->call.admissions.idempotency.key.hex &&
        row_get(creation->caller.service, str_from(creation_id(creation)), &row, NULL) > 0)
        sandbox_remove_anywhere(&creation->caller, &row, NULL, NULL);
}

int creation_finish(Creation *creation, int result) {
    if (result < 0)
        fiber_spawn(&creation->caller.service->tasks, abandon, creation);
    else
        creation_free(creation);
    return result;
}
