#include "service/local/control_calls.h"

#include "member/caches.h"
#include "member/hooks.h"
#include "member/renewal.h"
#include "member/sync.h"
#include "protocol/uplink.h"
#include "service/local/instance.h"

#define ADOPTION_TIMEOUT (10 * SEC)

enum {
    MAX_CALLS = 16384
};

typedef struct Kept {
    uint64_t handle;
    void *thing;
    void (*close)(void *thing);
    Lock in_use;
    LIST_ENTRY(Kept) link;
} Kept;

struct ControlLink {
    Service *service;
    Peer *peer;
    LIST_HEAD(, Kept) kept;
};

static Member *member_of(const ControlLink *link) {
    return link->service->node.member;
}

int call_answer(ControlCall *call, const char *key, json_t *value) {
    json_object_set_new(call->reply->body, key, value);
    return 0;
}

void call_keep(ControlCall *call, void *thing, void (*close)(void *thing)) {
    Kept *kept = NEW(Kept);
    *kept = (Kept){random_u64() >> 1 | 1, thing, close};
    LIST_INSERT_HEAD(&call->link->kept, kept, link);
    call_answer(call, "handle", json_integer((json_int_t)kept->handle));
}

static Kept *find_kept(const ControlLink *link, const json_t *arguments) {
    Kept *kept;
    LIST_FOREACH(kept, &link->kept, link)
        if (kept->handle == json_u64(arguments, "handle"))
            return kept;
    return NULL;
}

int call_find_kept(const ControlCall *call, void (*close)(void *thing), void **ret, Error *err) {
    const Kept *kept = find_kept(call->link, call->arguments);
    if (!kept || kept->close != close)
        return fail(err, ERR_UNAVAILABLE, "the connection to the node was cut meanwhile; try again");
    *ret = kept->thing;
    return 0;
}

/* A call that has been cancelled may still be using it. */
static void drop_kept(Kept *kept) {
    LIST_REMOVE(kept, link);
    lock_release(lock_hold(&kept->in_use));
    kept->close(kept->thing);
    free(kept);
}

static const ControlMethod *find_method(const char *name) {
    FOR_EACH(table, ((const ControlMethod *[]){sandbox_methods, template_methods}))
        for (const ControlMethod *method = *table; method->name; method++)
            if (streq(method->name, name))
                return method;
    return NULL;
}

static int fetch_template(void *ticket, const json_t *template, PeerMessage *ret, Error *err) {
    return ticket_call(ticket, "template", &(PeerMessage){json_deep_copy(template)}, ret, err);
}

static int run_with_templates(const ControlMethod *method, ControlCall *call, Error *err) {
    const json_t *templates = json_object_get(call->arguments, "templates");
    int r = 0;
    call->ticket.member->n_template_users++;
    for (size_t i = 0; i < json_array_size(templates) && r == 0; i++)
        r = caches_get_template(json_array_get(templates, i), fetch_template, &call->ticket, err);
    r = r ?: method->handle(call, err);
    call->ticket.member->n_template_users--;
    return r;
}

static int run(const ControlMethod *method, ControlCall *call, Error *err) {
    Kept *kept = find_kept(call->link, call->arguments);
    _locked_ Lock *held = kept ? lock_hold(&kept->in_use) : NULL;
    TRY(method->flags & CALL_USES_TEMPLATES ? run_with_templates(method, call, err)
                                            : method->handle(call, err));
    if (method->flags & CALL_COMMITS && call->placement)
        TRY(sync_commit(call->placement, err));
    return ticket_commit(&call->ticket, err);
}

/* So that a sandbox which a call leaves suspended is on no node when that call returns. */
static void leave(Placement *placement) {
    if (!placement)
        return;
    placement_leave(placement);
    if (placement->sandbox->state == SANDBOX_SUSPENDED)
        sync_release(placement, NULL);
    placement_unref(placement);
}

static int handle(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    ControlLink *link = context;
    Member *member = member_of(link);
    json_t *arguments = request->body;
    const ControlMethod *method = find_method(name);
    if (streq(name, "drop")) {
        Kept *kept = find_kept(link, arguments);
        if (kept)
            drop_kept(kept);
        return 0;
    }
    if (!method)
        return peer_no_such_call(name, err);
    TRY(member_await_adoption(member, after(ADOPTION_TIMEOUT), err));

    ControlCall call = {link,
                        {member, link->peer, json_u64(arguments, "ticket")},
                        .id = json_text(arguments, "sandbox"),
                        arguments,
                        request,
                        reply};
    if (method->flags & CALL_ON_SANDBOX)
        TRY(placement_enter(member, call.id, json_u64(arguments, "epoch"), &call.placement, err));
    call.caller = caller_from_json(link->service, json_object_get(arguments, "caller"));
    call.caller.ticket = &call.ticket;
    call.caller.secrets = json_object_get(arguments, "secrets");
    reply->body = json_object();

    int r = run(method, &call, err);
    ticket_free(&call.ticket);
    leave(call.placement);
    caller_free(&call.caller);
    if (method->flags & CALL_COMMITS)
        call_answer(&call, "room", member_describe_room(member));
    return member->node->stopping && r < 0 ? -ECANCELED : r;
}

static void take_note(void *context, const char *name, const json_t *body, Str bytes) {
    const ControlLink *link = context;
    Placement *placement = placement_find(member_of(link), json_text(body, "sandbox"));
    if (!streq(name, "relay"))
        return;
    if (placement && placement->sandbox && !placement->is_leaving && !placement->is_over)
        relays_take_note(&placement->relays, link->peer, body, bytes);
    else
        relay_refuse_note(link->peer, body);
}

void control_calls_serve(Service *service, Conn *conn) {
    static const PeerProtocol protocol = {handle, take_note, MAX_CALLS};
    ControlLink link = {service};
    link.peer = peer_new(conn, "the control server", &protocol, &link);
    peer_wait_closed(link.peer, NEVER);
    peer_close(link.peer);

    Placement *placement;
    LIST_FOREACH(placement, &member_of(&link)->placements, link)
        if (placement->sandbox)
            relays_detach(&placement->relays, link.peer);
    peer_free(link.peer);
    for (Kept *kept = LIST_FIRST(&link.kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, link);
        drop_kept(kept);
    }
}
