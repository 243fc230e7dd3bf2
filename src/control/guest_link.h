/* A channel to a guest, through whichever node has it. This is the control server's end of member/relays.h.
 *
 * The link attaches when it first has something to send. When the sandbox leaves its node, the channel sleeps
 * until the sandbox is on a node again, and its calls then carry on. A link never wakes a sandbox. Nothing
 * here yields. */
#pragma once

#include "control/nodes.h"
#include "guest_client/channel.h"

typedef struct GuestLink GuestLink;

GuestLink *guest_link_new(Service *service, json_t *row);
GuestLink *guest_link_ref(GuestLink *link);

/* Every call on its channel must have been closed before the last of these. */
void guest_link_unref(GuestLink *link);

Channel *guest_link_channel(GuestLink *link);

/* Says that the sandbox has just been woken, where `row` has it. */
void guest_link_note_waking(GuestLink *link, json_t *row);

/* These two are for the connection to a node. */
void guest_links_take_note(void *node, const char *name, const json_t *body, Str frames);
void guest_links_detach(FleetNode *node);
