/* Finding out whether a port has a web server, where the policy does not say. */
#pragma once

#include "gateway/flow.h"

typedef enum {
    SERVICE_UNKNOWN,
    SERVICE_WEB,
    SERVICE_OTHER,
    SERVICE_PRIVATE_CA,         /* its certificate is from a CA that the gateway does not trust */
    SERVICE_MISNAMED,           /* a web server with such a certificate, which is for another name too */
    SERVICE_CLIENT_CERTIFICATE, /* it serves nobody without one */
} Service;

/* Waits briefly for the guest's first bytes, and dials nothing. Returns 1 if the connection is already known
 * to be for a web server. */
int probe_expects_web(Flow *flow);

/* Returns a Service other than SERVICE_UNKNOWN, and leaves the guest's bytes unread. `*ret` is a connection
 * on which nothing has been sent, to be relayed, or NULL. -EACCES is a refusal. */
int probe_service(Flow *flow, Upstream **ret, Error *err);

/* Returns 1 if the guest stays silent for long, and the server greets it in some other protocol than HTTP. */
int probe_awaits_greeting(Flow *flow);
