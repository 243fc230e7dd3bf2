/* One connection from the guest. */
#pragma once

#include "gateway/main.h"
#include "gateway/upstream.h"

/* What the policy asks for a connection, from the most lenient to the strictest. */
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
    Passage passage;
    Upstreams upstreams;
    Handling handling;
    bool is_judged, is_inspected;
    bool needs_name;  /* in SNI, as the upstream has a web server for those who give none */
    bool is_approved; /* as a whole, or waiting for that */

    SecretMatcher matcher; /* that its host might echo */
    uint64_t needles_as_of;
    size_t needle_users;

    /* A denied connection is still read, to tell the guest why. */
    bool is_denied;
    bool refuses_all; /* whatever the policy says of its requests */
    Error denial;
} Flow;

void flow_serve(void *gateway, int fd);

/* A record about `flow` begins with its host and port. Writing one waits, and fails if the flow is cut
 * meanwhile. */
AuditRecord flow_begin_record(const Flow *flow, const char *kind);
int flow_write_record(const Flow *flow, AuditRecord *record, Error *err);

/* Both in one. Consumes `fields`. */
int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err);

/* The fields of a refusal. `cure` is the rule that would allow it, and may be empty. */
json_t *refusal_fields(const Error *why, Str cure);

/* Copies both ways, unread but for the name in a TLS handshake. Dials if `upstream` is NULL. */
int flow_relay(Flow *flow, Upstream *upstream, Error *err);

/* Reads the guest's requests, and forwards or refuses each. */
int flow_inspect(Flow *flow, Error *err);

void dns_serve_udp(void *gateway);
void dns_serve_tcp(Flow *flow);
