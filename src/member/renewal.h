/* The node's lease: its right to run the sandboxes that the database lists as its own.
 *
 * The lease is measured on the node's own clock, from the moment that a renewal was sent. The database
 * measures it from later than that, and adds a margin. So by the time that a sandbox can be given to another
 * node, this one has paused its guests, or the fence (launcher/fence.h) has stopped them.
 *
 * A renewal says what has changed meanwhile. The node first removes the guests that are no longer its own,
 * and has the gateways take any secret that has changed. Only then does the new lease begin. */
#pragma once

#include "member/member.h"

/* Maps the lease's file. It blocks. */
int renewal_open(Member *member, Error *err);
void renewal_close(Member *member);

void renewal_start(Member *member);

/* Has the node drained and removed from its fleet, and then stops it. Yields until it is cancelled. */
void renewal_leave(Member *member);

/* What the node has promised to sandboxes, and what it can. */
json_t *member_describe_room(const Member *member);
