#include "member/admission.h"

#include "member/caches.h"
#include "member/sync.h"
#include "member/view.h"
#include "protocol/uplink.h"

int ticket_call(const Ticket *ticket, const char *name, PeerMessage *request, PeerMessage *reply,
                Error *err) {
    json_object_set_new(request->body, "ticket", json_integer((json_int_t)ticket->id));
    return peer_call(ticket->control, name, request, reply, NEVER, err);
}

int ticket_commit(const Ticket *ticket, Error *err) {
    ARRAY_FOR_EACH(placement, &ticket->admitted)
        TRY(sync_commit(*placement, err));
    return 0;
}

void ticket_free(Ticket *ticket) {
    ARRAY_FOR_EACH(placement, &ticket->admitted) {
        placement_leave(*placement);
        placement_unref(*placement);
    }
    free((void *)ticket->admitted.items);
}

static int require_lease(const Sandbox *sandbox, Error *err) {
    return *sandbox->host->lease_has_ended
               ? fail(err, ERR_HOST_FULL, "the node has to renew its lease first; try again")
               : 0;
}

/* The placement is kept even after a refusal. Whether or not the sandbox was admitted, its removal is then
 * reported. */
int member_admit(Sandbox *sandbox, Error *err) {
    Ticket *ticket = TAKE(sandbox->spec.ticket);
    if (!ticket)
        return fail(err, -EOPNOTSUPP, "a node makes sandboxes only for its fleet; ask the control server");
    TRY(require_lease(sandbox, err));
    sandbox->spec.epoch = 1;
    Placement *placement = placement_new(ticket->member, sandbox_id(sandbox), sandbox->spec.epoch, sandbox);
    placement->users++;
    ARRAY_PUSH(&ticket->admitted, placement_ref(placement));

    int r = ticket_call(ticket, "admit", &(PeerMessage){json_pack("{so}", "view", sandbox_view(sandbox))},
                        NULL, err);
    placement->since = clock_now();
    return r ?: caches_refresh_volumes(placement, err);
}

/* A report that gives a sandbox a VMM is checked against the quota. */
int member_admit_wake(Sandbox *sandbox, Error *err) {
    _placement_ Placement *placement = sandbox->placement ? placement_ref(sandbox->placement) : NULL;
    if (!placement || placement->is_leaving || placement->is_over)
        return fail(err, ERR_MOVED, "the sandbox has left this node");
    TRY(require_lease(sandbox, err));
    TRY(sync_now(placement, err));
    uint64_t before = sandbox->spec.volumes_epoch;
    TRY(caches_refresh_volumes(placement, err));
    return sandbox->spec.volumes_epoch == before ? 0 : sandbox_store_spec(sandbox, err);
}

int member_admit_save(const Sandbox *sandbox, Error *err) {
    return uplink_ask(
        "server.admit_save",
        json_pack("{ss, sI}", "id", sandbox_id(sandbox), "epoch", (json_int_t)sandbox->spec.epoch), NULL,
        err);
}
