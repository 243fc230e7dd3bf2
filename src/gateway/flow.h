/* A flow is one TCP connection from the guest. This module has its state and its audit records.
 * connection_serve() owns each flow. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/upstream.h"

/* How the policy wants a connection handled, from the most lenient to the strictest. */
typedef enum {
    HANDLING_RELAY,    /* `inspect: false` */
    HANDLING_PROBE,    /* inspect a web server, and relay anything else */
    HANDLING_WEB_ONLY, /* inspect a web server, and refuse anything else */
    HANDLING_INSPECT,
} Handling;

typedef struct Flow {
    Gateway *gateway;
    Conn guest;
    Host host;
    uint16_t port;
    InFlight in_flight;
    UpstreamPool upstreams;
    Handling handling;
    Protocol protocol;       /* which is spoken if it is inspected */
    struct Session *session; /* while the gateway signs in, or has, for a protocol other than HTTP */
    bool is_allowed;         /* the policy allowed it, or asked for approval, when it began */
    bool is_inspected;
    bool needs_name;  /* require SNI: without it, the upstream routes to a web server */
    bool is_approved; /* the whole connection is approved, or is waiting for that */

    SecretMatcher matcher;  /* the secrets that this host might send back */
    uint64_t matcher_as_of; /* Credentials.changes when that was last updated */
    size_t matcher_users;   /* requests in progress */

    /* A denied connection is still read, so that the guest can be told why. */
    bool is_denied;
    bool refuses_all; /* refuse each request with `denial`, and skip the policy */
    Error denial;
} Flow;

/* Starts an audit record with the flow's host and port. */
AuditRecord flow_begin_record(const Flow *flow, const char *kind);

/* Consumes `record`. Fails if it cannot be written, or if the flow is cancelled meanwhile. Yields. */
int flow_write_record(const Flow *flow, AuditRecord *record, Error *err);

/* Starts and writes a record. Consumes `fields`, which may be NULL. Yields. */
int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err);

/* Returns the audit fields of a refusal, which the caller owns. `missing_rule` is the rule that would have
 * allowed it, and may be empty. */
json_t *refusal_fields(const Error *why, Str missing_rule);
