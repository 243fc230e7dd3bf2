/* Calls between host processes, in both directions over one socket.
 *
 *     {"v": 1, "id": 7, "call": "dial", "body": {...}}
 *     {"v": 1, "id": 7, "body": {...}}    or    {"v": 1, "id": 7, "errno": 13, "error": "..."}
 *
 * A failure that has an ErrorCode also carries its name, in "code".
 *
 * A peer can call only the methods in the table that its socket is served with. Its identity follows from how
 * the socket was handed over, never from what it says.
 *
 * Handlers may yield. So does every call here but rpc_new() and rpc_is_open(). */
#pragma once

#include "protocol/message.h"

typedef struct {
    const char *name;
    int (*handle)(void *context, Message *request, Message *reply, Error *err);
} RpcMethod;

typedef struct {
    const char *peer;                /* for errors: "the vault" */
    const RpcMethod *methods;        /* ended by an empty entry; may be NULL */
    size_t limit;                    /* on a message from the peer */
    bool is_gateway;                 /* may not send descriptors, which could outlive its sandbox */
    void (*on_close)(void *context); /* when the peer has gone; may be NULL */
} RpcProtocol;

typedef struct Rpc Rpc;

/* Takes over `fd`, and borrows `protocol`. Each request is handled on a fiber of its own. */
Rpc *rpc_new(int fd, const RpcProtocol *protocol, void *context);

/* Consumes `request`. `reply` may be NULL. With no `rpc`, or a closed one, fails with ERR_UNAVAILABLE. A call
 * that is cancelled or times out may still reach the peer, and disturbs no other. */
int rpc_call(Rpc *rpc, const char *name, Message *request, Message *reply, usec_t timeout, Error *err);

/* Makes one call on a new connection to the socket at `path`. */
int rpc_call_once(const char *path, const RpcProtocol *protocol, const char *name, Message *request,
                  Message *reply, usec_t timeout, Error *err);

bool rpc_is_open(const Rpc *rpc);
int rpc_wait_closed(Rpc *rpc);

/* Stops the handlers, and waits for calls under way to fail. */
void rpc_free(Rpc *rpc);
DEFINE_CLEANUP(Rpc *, rpc_free)
#define _rpc_ _cleanup_(rpc_freep)

/* Serves `fd` until the peer closes it. */
void rpc_serve(int fd, const RpcProtocol *protocol, void *context);

/* Handles one request, for a process that has no fibers. Blocks. */
int rpc_serve_one(int fd, const RpcProtocol *protocol, void *context, usec_t timeout);

/* A failure as the members of an envelope, and back. The second returns the failure. */
json_t *rpc_failure_to_json(int result, const Error *err);
int rpc_failure_from_json(const json_t *envelope, Error *err);
