/* Copies bytes both ways between the guest and an upstream, and counts them against the budget. It serves
 * relayed connections, WebSockets and databases. */
#pragma once

#include "gateway/flow.h"
#include "gateway/redact/websocket.h"
#include "gateway/sniff.h"

/* The caller sets the fields up to `context`, and owns what they point to. */
typedef struct {
    Flow *flow;
    bool checks_name, expects_tls;                 /* check SNI; see hello_read_name() */
    RequestLine *first_line;                       /* if set, refuse a client that speaks HTTP */
    WebSocketFilter *frames;                       /* if set, redact what the upstream sends */
    int (*before_down)(void *context, Error *err); /* if set, can refuse incoming bytes */

    /* If set, returns how many of the bytes may pass now, and is shown the rest again with more. It may
     * yield. */
    int (*scan)(void *context, bool is_up, Str bytes, Error *err);
    void *context;
    uint64_t up, down;
    int result;
    Error *err;
} Tunnel;

/* Runs until the connection ends, and then records the totals. Yields. */
int tunnel_run(Tunnel *tunnel, Conn *upstream, Error *err);

/* Checks that a ClientHello in the guest's input names the host that was dialled, since a shared address
 * serves whichever name it is asked for. Returns 1 if all is well, 0 if it needs more bytes, or -EACCES. */
int tunnel_check_name(Tunnel *tunnel, Error *err);
