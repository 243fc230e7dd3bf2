/* The state that the fibers of one SSH connection share, once both sides have signed in. proxy.c owns it, and
 * runs a reader and a writer for each link. channel.c runs one fiber for each channel.
 *
 * No call to libssh yields, so any of those fibers may make one at any time. */
#pragma once

#include "base/alloc.h"
#include "gateway/session.h"
#include "gateway/ssh/link.h"

/* How long the peer may take to answer a request. */
#define SSH_ANSWER_TIMEOUT (2 * MINUTE)

/* Requests that wait for their turn. It owns them, and zero is a valid initial state. */
typedef ARRAY_OF(ssh_message) SshRequests;

typedef struct {
    Session session;
    SshLink guest, server;
    LIST_HEAD(, SshChannel) channels;
    FiberGroup channel_fibers;
    SshRequests global_requests;
    Cond changed; /* anything has been received or sent */
    int result;   /* once negative, the connection is ending */
    Error error;
} SshBridge;

/* Ends the connection. The first reason counts. */
void ssh_bridge_fail(SshBridge *bridge, int result, const Error *why);

/* Takes `request`. Ends the connection if too many are waiting. */
void ssh_requests_add(SshBridge *bridge, SshRequests *requests, ssh_message request);

/* The oldest, which the caller frees, or NULL. */
ssh_message ssh_requests_take(SshRequests *requests);
void ssh_requests_free(SshRequests *requests);

/* Waits for news from the peer of `link`. Fails if it has gone. If the deadline passes, ends the connection
 * too, as libssh cannot take a request back. Yields. */
int ssh_bridge_wait(SshBridge *bridge, const SshLink *link, usec_t deadline);

/* Repeats a call to libssh until the peer of `link` has answered. Evaluates to whether it has agreed. Yields.
 */
#define SSH_AGREES(bridge, link, call)                                                           \
    ({                                                                                           \
        int answer;                                                                              \
        for (usec_t until = after(SSH_ANSWER_TIMEOUT);                                           \
             (answer = (call)) == SSH_AGAIN && ssh_bridge_wait((bridge), (link), until) == 0;) { \
        }                                                                                        \
        answer == SSH_OK;                                                                        \
    })
