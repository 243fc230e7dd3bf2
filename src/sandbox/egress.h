/* Keeps a sandbox's gateway running, linked to the vault and the dialer, and up to date with its terms. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    Sandbox *sandbox;
    FiberGroup fiber;
    bool tried;
    int result; /* of the first attempt */
    Error why;
} Egress;

void egress_start(Egress *egress);

/* Until the gateway has first been configured, or has failed to be. */
int egress_await(Egress *egress, Error *err);

/* Leaves the gateway running. */
void egress_stop(Egress *egress);

/* Until the dialer, the vault and the gateway all have the sandbox's present terms. */
int egress_apply_terms(Sandbox *sandbox, Error *err);
