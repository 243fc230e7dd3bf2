/* A gateway is all that its guest can reach: it answers every lookup and takes every TCP connection.
 *
 * It has no uplink and cannot make a socket or open a file. The server sends it the sandbox's policy, its
 * audit log, its name table, its spending, its cookies, and one socket each to the dialer and the vault.
 * Until then it accepts nothing, and whatever it cannot record it does not forward.
 *
 * The policy and the credentials may be replaced during any wait, so nothing keeps a pointer into them. */
#pragma once

#include "base/pace.h"
#include "gateway/cookies.h"
#include "gateway/journal.h"
#include "gateway/passage.h"
#include "gateway/tls.h"
#include "policy/verdict.h"
#include "wire/rpc.h"
#include "wire/spending.h"

typedef struct {
    Policy policy;
    Credentials credentials;
    Cookies cookies;
    bool has_credentials; /* the vault that is connected now has said what they are */
    bool is_configured;   /* by the server that is connected now */
    Journal journal;
    int names, server_fd;
    Spending *spent;
    Pace noise; /* lookups and refusals, which cost a guest nothing and the host a record */
    Rpc *server, *vault, *dialer;
    GatewayTls tls;
    Passages passages;
    size_t stream_vacancies, n_held;
    Cond changed;
} Gateway;

int gateway_main(Error *err);
