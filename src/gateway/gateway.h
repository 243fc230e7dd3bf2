/* A gateway is all that its guest can reach: it answers every lookup and takes every TCP connection.
 *
 * It has no uplink and cannot make a socket or open a file. The server sends it the sandbox's policy, its
 * audit log, its name table, and one socket each to the dialer and the vault. Until then it accepts
 * nothing, and whatever it cannot record it does not forward. */
#pragma once

#include "base/conn.h"
#include "base/pace.h"
#include "gateway/credentials.h"
#include "gateway/tls.h"
#include "policy/policy.h"
#include "wire/rpc.h"

typedef struct {
    Policy policy;
    Credentials credentials;
    bool has_credentials; /* the vault has said what they are */
    bool is_configured;   /* by the server that is connected now */
    int audit, names, server;
    Pace noise; /* lookups and refusals, which cost a guest nothing and the host a record */
    Rpc *vault, *dialer;
    GatewayTls tls;
    Cond changed;
} Gateway;

/* One connection from the guest. */
typedef struct {
    Gateway *gateway;
    Conn guest;
    Host host;
    uint16_t port;
    char *rule;   /* that allowed it */
    Error denial; /* otherwise */
} Flow;

int gateway_main(Error *err);

void flow_serve(void *gateway, int fd);

/* Appends a record about `flow`, with its host and port in front of `fields`, which it consumes. */
int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err);

/* Returns a socket from the dialer. -EACCES is a refusal; any other error is a failure. */
int flow_dial(const Flow *flow, Error *err);

/* Copies both ways until both have ended, and records the totals. */
void flow_relay(Flow *flow, Conn *upstream);

/* Reads the guest's requests, and forwards or refuses each. */
void flow_proxy(Flow *flow);

void resolver_serve_udp(void *gateway);
void resolver_serve_tcp(Flow *flow);
