/* A call to a node, for a caller. service/local/ has the other end.
 *
 * While the node serves it, it may call back with the call's ticket: to add a sandbox, to fetch a template,
 * to report progress, or to commit what it has made. Only what the call allows is done. So a node that has
 * been taken over can do no more for a tenant than that tenant has asked of it. */
#pragma once

#include "control/nodes.h"
#include "service/backend.h"

/* Long enough to send the largest sandbox to the store. A call ends sooner if its node is lost. */
#define NODE_CALL_TIMEOUT (2 * HOUR)

typedef struct NodeCall NodeCall;

/* The sandboxes that a call may add. */
typedef struct {
    size_t count;
    json_t *secrets;       /* the names of those that they get; borrowed, or NULL */
    const json_t *volumes; /* [{"name", "read_only"}] that they may have, or NULL */
    const char *family;    /* whose budget they share, or NULL */
    bool are_builders;
    Idempotency idempotency;
    uint64_t lease; /* the id of a lease to take on each, or 0 */
} Admissions;

struct NodeCall {
    const Caller *caller;
    const char *method;
    json_t *arguments; /* owned; may be NULL */
    Str bytes;
    usec_t timeout; /* 0 for NODE_CALL_TIMEOUT */

    Admissions admissions;
    int (*commit)(NodeCall *call, PeerMessage *made, Error *err);
    int (*report)(void *context, json_t *event);
    void *context;

    /* These are the results. `changed` is broadcast after each admission. */
    PeerMessage reply;
    json_t *admitted;  /* the description of the last */
    bool was_conflict; /* an admission found its name or its idempotency key taken */
    char node_name[NODE_NAME_MAX + 1];
    Cond changed;

    uint64_t ticket;
    FleetNode *node;
    unsigned n_callbacks;
    LIST_ENTRY(NodeCall) link;
};

void node_call_free(NodeCall *call);
#define _node_call_ _cleanup_(node_call_free)

/* Sets a member of the arguments, and consumes `value`. */
void node_call_set(NodeCall *call, const char *key, json_t *value);

/* It may be repeated, on the same node or another. Yields. */
int node_call(FleetNode *node, NodeCall *call, Error *err);

/* A new reference to a member of the reply. */
json_t *node_call_result(const NodeCall *call, const char *key);
