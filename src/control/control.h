/* A control server: the service of service/, for a fleet. It keeps nothing that matters after a restart.
 * PostgreSQL has the truth (schema/), the store has the saves, and the nodes do the work.
 *
 *     process/     the program: its supervisor, and what its vault needs
 *     service/     the calls of service/, which the APIs make
 *     uplinks/     the calls that nodes make
 *
 * The files in this folder are what those share. This header has the state of one replica. */
#pragma once

#include "async/tls.h"
#include "control/node_table.h"
#include "node/events.h"
#include "postgres/postgres.h"
#include "service/caller.h"

struct Service {
    const Config *config;
    Postgres *database;
    Postgres *
        renewals; /* the same, with connections of its own, so that no load can make a node's lease run out */
    FiberGroup tasks;
    bool is_stopping;
    Cond changed;

    uint64_t replica;      /* its id, which is new at each start */
    usec_t in_touch_since; /* with the database, without a break; NEVER while it is not */
    Strv closed_addresses;
    SSL_CTX *tls; /* for the fleet's other machines */
    Buf ca;
    Sha256 ca_digest;
    usec_t ca_publication_due; /* see kubernetes.h */
    Buf api_identity;
    usec_t api_identity_renewal;

    KeyExpiredHook key_ended;
    void *key_ended_context;

    Events events;
    bool has_new_events;
    Cond new_events;

    Nodes nodes;
    LIST_HEAD(, NodeCall) calls;
};

/* Each is pg_query() or pg_query_row() on the fleet's database, with the parameters as for json_pack(). */
#define QUERY(service, rows, err, sql, ...) \
    pg_query((service)->database, (sql), json_pack(__VA_ARGS__), (rows), (err))
#define QUERY_ROW(service, row, err, sql, ...) \
    pg_query_row((service)->database, (sql), json_pack(__VA_ARGS__), (row), (err))

/* For an "I" of json_pack(). */
static inline json_int_t as_integer(uint64_t number) {
    return (json_int_t)MIN(number, INT64_MAX);
}

/* After an outage every lease looks old, so the nodes get time to renew theirs before any is given up. */
static inline bool nodes_have_had_time(const Service *service) {
    return clock_now() - MIN(clock_now(), service->in_touch_since) >= service->config->node_lease / 4;
}

/* Whom the control server acts as when nobody has asked. */
static inline Caller operator_for(Service *service, const char *tenant) {
    Caller caller = {service, ROLE_OPERATOR};
    STR_COPY(caller.tenant, str_from(tenant));
    return caller;
}
