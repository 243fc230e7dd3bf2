/* A gateway is all that its guest can reach: it answers every lookup and takes every TCP connection.
 *
 * It has no uplink and cannot make a socket or open a file. The server sends it the sandbox's policy, its
 * audit log, its name table, its spending, its cookies, and one socket each to the dialer and the vault.
 * Until then it accepts nothing, and whatever it cannot record it does not forward.
 *
 * The policy and the credentials may be replaced during any wait, so nothing keeps a pointer into them. */
#pragma once

#include "async/rate_limit.h"
#include "gateway/audit_writer.h"
#include "gateway/credentials/cookies.h"
#include "gateway/in_flight.h"
#include "gateway/tls/handshake.h"
#include "policy/verdict.h"
#include "protocol/budget_usage.h"
#include "protocol/rpc.h"

typedef struct {
    Policy policy;
    Credentials credentials;
    Cookies cookies;
    bool has_credentials; /* the vault that is connected now has said what they are */
    bool is_configured;   /* by the server that is connected now */
    AuditWriter audit;
    int names, server_fd;
    BudgetUsage *spent;
    RateLimit cheap_events; /* lookups and refusals, which cost a guest nothing and the host a record */
    Rpc *server, *vault, *dialer;
    GatewayTls tls;
    Passages passages;
    size_t stream_vacancies, n_held;
    Cond changed;
} Gateway;

int gateway_main(Error *err);
