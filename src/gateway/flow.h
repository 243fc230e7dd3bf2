/* One connection from the guest. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/upstream.h"

typedef struct Flow {
    Gateway *gateway;
    Conn guest;
    Host host;
    uint16_t port;
    Passage passage;
    Upstreams upstreams;
    bool is_judged, is_inspected, is_approved;

    Needles needles; /* that its host might echo */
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

/* Copies both ways, unread but for the name in a TLS handshake. */
int flow_relay(Flow *flow, bool expects_tls, Error *err);

/* Reads the guest's requests, and forwards or refuses each. */
int flow_inspect(Flow *flow, Error *err);

void resolver_serve_udp(void *gateway);
void resolver_serve_tcp(Flow *flow);
