/* The protocols that the gateway speaks on an inspected connection. HTTP is the default. Another is spoken
 * only at the destination of a secret in its form, and none of its code runs before a guest connects to one.
 *
 * To add one, give it a Protocol and a form in secret/secret.h, a folder here, and a row in protocols.c.
 * session.h has what the gateway does for any protocol in which it signs in. */
#pragma once

#include "gateway/flow.h"

/* Both yield. */
typedef struct {
    /* Serves an allowed connection to its end. -EACCES is a refusal, which the caller logs. */
    int (*serve)(Flow *flow, Error *err);

    /* Gives the client the flow's `denial`, in a form that it will display. It dials nothing. */
    void (*refuse)(Flow *flow);
} ProtocolHandler;

extern const ProtocolHandler protocol_handlers[PROTOCOL_COUNT];
