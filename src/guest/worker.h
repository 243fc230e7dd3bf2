/* Requests that are simplest as blocking code: each runs in a child of the agent, as the user that it
 * names, and the agent passes its messages to and from the host. */
#pragma once

#include "guest/loop.h"
#include "guest/request.h"

enum {
    HELPER_FD = 3
};

typedef int (*HelperWork)(Str fields, Buf *result, Error *err);

typedef struct {
    Service service; /* first */
    HelperWork work;
} Helper;

typedef struct {
    Watch child;
} HelperState;

int helper_start(Request *request, Error *err);
int helper_step(Request *request, Error *err);
void helper_release(Request *request);

#define HELPER(kind, work) \
    { {(kind), sizeof(HelperState), helper_start, helper_step, helper_release}, (work) }

/* In the child. Both fail with -EPIPE once the host has let go. */
int helper_send(GuestMessage kind, Str payload);

/* The next MSG_DATA, valid until the next call; or nothing, after MSG_END. */
int helper_receive(Str *ret);
