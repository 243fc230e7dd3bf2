/* The admission hooks of sandbox/host.h: the fleet's database decides on quotas, names and volumes' writers.
 *
 * A node cannot add a sandbox by itself, as it could then ask for any tenant's secrets. It asks the control
 * server whose request it is serving, on that request's connection, and that server knows what the request
 * allows. */
#pragma once

#include "base/alloc.h"
#include "member/placement.h"

/* Stands for one request of a control server, while it is being served. */
typedef struct Ticket {
    Member *member;
    Peer *control;
    uint64_t id;
    ARRAY_OF(Placement *) admitted; /* each is in use until the ticket is freed */
} Ticket;

/* Calls that control server about its request. Consumes `request`. Yields. */
int ticket_call(const Ticket *ticket, const char *name, PeerMessage *request, PeerMessage *reply, Error *err);

/* Commits the state of the sandboxes that it has admitted. Yields. */
int ticket_commit(const Ticket *ticket, Error *err);
void ticket_free(Ticket *ticket);

/* Each yields. */
int member_admit(Sandbox *sandbox, Error *err);
int member_admit_wake(Sandbox *sandbox, Error *err);
int member_admit_save(const Sandbox *sandbox, Error *err);
