/* A fleet's nodes, and the connections between its servers. See service.h for the rules that all calls
 * follow. On one machine, the calls about nodes fail with -EOPNOTSUPP. A node's "description" is what
 * docs/openapi.yaml calls a Node. */
#pragma once

#include "async/conn.h"
#include "service/caller.h"

#define JOIN_TOKEN_TTL (1 * DAY)
#define JOIN_TOKEN_MAX_TTL (3650 * DAY)

/* These are the operator's. */
int service_list_nodes(const Caller *caller, json_t **descriptions, Error *err);
int service_issue_join_token(const Caller *caller, usec_t ttl, json_t **ret, Error *err);
int service_undrain_node(const Caller *caller, const char *name, Error *err);

/* With `force`, even one that has sandboxes and holds its lease. It then returns once that lease has ended.
 */
int service_remove_node(const Caller *caller, const char *name, bool force, Error *err);

/* Returns once the node is empty. `report` gets, and consumes, an event for each sandbox that has left it. */
int service_drain_node(const Caller *caller, const char *name, int (*report)(void *context, json_t *event),
                       void *context, Error *err);

/* For the operator's metrics: {"load", "nodes_in_use", "waiting_sandboxes", "lost_sandboxes"}. */
int service_measure_fleet(const Caller *caller, json_t **ret, Error *err);

/* On a node, has it drained and removed, and then stops the service. Yields until it is cancelled. */
void service_leave_fleet(Service *service);

/* With no `node`, to the best of the others. */
int service_move_sandbox(const Caller *caller, const char *id, const char *node, json_t **description,
                         Error *err);

/* For a node that is joining, which knows the digest of the fleet's CA from its token. Gives {"pem",
 * "controls"}. */
int service_describe_fleet(Service *service, const char *ca_digest, json_t **ret, Error *err);

typedef enum {
    FROM_CLIENT,  /* nothing has been read from it */
    FROM_REPLICA, /* it has TLS, and carries a client's request that another control server is forwarding */
    FROM_MACHINE, /* it has TLS, and is for service_serve_machine() */
} ConnectionKind;

/* Finds out who has connected to the TCP port. Fails if there is nothing more to do with the connection.
 * Yields. */
int service_identify(Service *service, Conn *conn);

/* Takes over the connection, and returns when it has ended. Yields. */
void service_serve_machine(Service *service, Conn *conn);

/* Some things that an API has for a client are only in one server's memory, such as a console session. The
 * first call pins such a thing's `key` to this server. The second returns 1 with a connection to the server
 * that has it, or 0 if that is this one or none. */
int service_pin(Service *service, const char *key, usec_t ttl, Error *err);
int service_connect_to_pin(Service *service, const char *key, Conn *ret, Error *err);
