/* Bytes both ways between the guest and an upstream, counted against the budget. */
#pragma once

#include "gateway/flow.h"
#include "gateway/redact/websocket.h"
#include "gateway/sniff.h"

typedef struct {
    Flow *flow;
    bool checks_name, expects_tls;                 /* for a relayed connection */
    RequestLine *first_line;                       /* for one that must not turn out to be HTTP */
    EchoFrames *frames;                            /* for a WebSocket that is scrubbed */
    int (*before_down)(void *context, Error *err); /* or NULL; may refuse what has just come */
    void *context;
    uint64_t up, down;
    int result;
    Error *err;
} Tunnel;

/* Records the totals at the end. */
int tunnel_carry(Tunnel *tunnel, Conn *upstream, Error *err);
