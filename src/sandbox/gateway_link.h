/* Keeps a sandbox's gateway running, linked to the vault and the dialer, and up to date with its terms. */
#pragma once

#include "async/fiber.h"
#include "protocol/rpc.h"

typedef struct Sandbox Sandbox;

typedef struct {
    FiberGroup fiber;
    Rpc *gateway;              /* while one is configured */
    uint64_t changes, applied; /* of the terms; the gateway has had that many */
    bool wants_log;            /* a new segment of it */
    bool tried;
    int result; /* of the first attempt */
    Error why;
    Cond changed;
} GatewayLink;

/* A spare's gateway is only started. */
void egress_start(Sandbox *sandbox);

/* Until the gateway has first been configured, or has failed to be. */
int egress_await(GatewayLink *egress, Error *err);

/* Leaves the gateway running. */
void egress_stop(GatewayLink *egress);

/* Until the dialer, the vault and the gateway all have the sandbox's present terms, or it has no gateway. */
int egress_apply_terms(Sandbox *sandbox, Error *err);

/* Has the gateway given the next segment of its audit log, soon. */
void egress_renew_log(GatewayLink *egress);

/* For how long the guest has had no connection open; 0 if that is not known. */
usec_t egress_quiet_for(GatewayLink *egress);
