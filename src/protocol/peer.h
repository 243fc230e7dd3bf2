/* Calls between the machines of a fleet, in both directions over one connection. A frame is two 32-bit
 * lengths, a JSON envelope, and bytes that go with it. The envelope is one of:
 *
 *     {"id": 7, "call": "pause", "body": {...}}     answered as in rpc.h
 *     {"id": 7, "cancel": true}                     the caller has stopped waiting
 *     {"note": "relay", "body": {...}}              not answered, and handled in order
 *
 * Unlike rpc.h it works over TLS, carries bytes, and cancels a handler whose caller has gone. */
#pragma once

#include "async/conn.h"
#include "async/fiber.h"
#include "base/json.h"

enum {
    PEER_MAX_JSON = 16 * MIB,
    PEER_MAX_BYTES = 128 * MIB,
};

typedef struct {
    json_t *body;
    Buf bytes;
} PeerMessage;

void peer_message_free(PeerMessage *message);
#define _peer_message_ _cleanup_(peer_message_free)

typedef struct {
    /* Runs on a fiber of its own. */
    int (*handle)(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err);

    /* Must not yield. May be NULL, as may `handle`. */
    void (*take_note)(void *context, const char *name, const json_t *body, Str bytes);

    size_t max_handlers; /* further calls are refused */
    size_t max_frame;    /* 0 for the limits above; a larger frame ends the connection */
} PeerProtocol;

typedef struct Peer Peer;

/* Takes over `conn`, and borrows `protocol`. `name` is for errors: "the node n1". */
Peer *peer_new(Conn *conn, const char *name, const PeerProtocol *protocol, void *context);

/* Consumes `request`. `reply` may be NULL. If the connection is lost, or the peer is stopping or does not
 * answer in time, this fails with ERR_UNAVAILABLE, and the call may or may not have taken effect. Yields. */
int peer_call(Peer *peer, const char *name, PeerMessage *request, PeerMessage *reply, usec_t timeout,
              Error *err);

/* Consumes `body`. It never waits, so the caller must bound what it has under way. */
void peer_note(Peer *peer, const char *name, json_t *body, Str bytes);

/* Accepts NULL. */
bool peer_is_open(const Peer *peer);
void peer_close(Peer *peer);

/* Returns 0 once it has closed. Yields. */
int peer_wait_closed(Peer *peer, usec_t deadline);

/* Cancels the handlers, and waits for them and for the calls under way. Yields. */
void peer_free(Peer *peer);
DEFINE_CLEANUP(Peer *, peer_free)
#define _peer_ _cleanup_(peer_freep)

/* An entry in a table of handlers, which ends with an empty one. */
typedef struct {
    const char *name;
    int (*handle)(void *context, PeerMessage *request, PeerMessage *reply, Error *err);
} PeerMethod;

int peer_dispatch(const PeerMethod *methods, void *context, const char *name, PeerMessage *request,
                  PeerMessage *reply, Error *err);

/* The error for a call that this release lacks. */
int peer_no_such_call(const char *name, Error *err);

/* Parses the frame at the start of `input`. Returns its length, or 0 if it is not all there yet. */
int peer_frame_parse(Str input, size_t max_frame, json_t **envelope, Str *bytes);
