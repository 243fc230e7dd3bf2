/* Carries the control servers' calls to one guest.
 *
 * For each handle that it has on a guest, a control server runs the host's end of the guest protocol
 * (protocol/mux.h), and sends its frames here as notes. A relay is the other end. It passes each stream's
 * messages to and from a stream on the guest's real channel. Both halves have their windows, so a relay holds
 * a bounded amount however slow a client is.
 *
 * Both halves also survive a cut. So when a sandbox leaves its node, the relays are saved with it, and its
 * attached commands carry on wherever it wakes.
 *
 * A note to the node is {"id", "sandbox"}, with "attach" (and "resumes", if the relay should exist already)
 * or "close". One from the node is {"id"}, with "asleep" or with an "end":
 *
 *     moved     the sandbox is not here; attach again, wherever it is
 *     reset     its guest has been replaced, for the reason in "why"
 *     stopped   it has been removed or has failed, for the reason in "why"
 *     unknown   there is no such relay, as the node's server has been restarted
 *
 * Nothing here yields, but for relays_free(). */
#pragma once

#include "guest_client/channel.h"
#include "protocol/peer.h"

typedef struct Relay Relay;

typedef struct {
    Channel *channel;
    const bool *is_stopping; /* the server's */
    usec_t grace;            /* for a control server to attach again; after it, the streams are closed */
    LIST_HEAD(, Relay) list;
    FiberGroup pump;
} Relays;

void relays_take_note(Relays *relays, Peer *control, const json_t *body, Str frames);

/* The answer to a note for a sandbox that is not on this node. */
void relay_refuse_note(Peer *control, const json_t *body);

/* Call it before the connection is freed. */
void relays_detach(Relays *relays, const Peer *control);

static inline bool relays_are_empty(const Relays *relays) {
    return LIST_EMPTY(&relays->list);
}

/* For a guest that is suspended. The first appends the relays and the channel's state, and ends the relays.
 * The second reads that into a channel that has not been used. */
void relays_save(Relays *relays, Buf *out);
int relays_load(Relays *relays, Str saved);

void relays_free(Relays *relays);
