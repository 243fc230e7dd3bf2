/* Keeps a sandbox's gateway running, and linked to the vault and the dialer. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    Sandbox *sandbox;
    FiberGroup fiber;
    bool tried;
    int result; /* of the first attempt */
    Error why;
    Cond changed;
} Egress;

void egress_start(Egress *egress);

/* Until the gateway has first been configured, or has failed to be. */
int egress_await(Egress *egress, Error *err);

/* Leaves the gateway running. */
void egress_stop(Egress *egress);
