/* Finds out whether a port has a web server, when the policy does not say whether to inspect it. Every
 * function here yields. probe.c has the design. */
#pragma once

#include "gateway/flow.h"

typedef enum {
    SERVER_UNKNOWN,
    SERVER_WEB,
    SERVER_OTHER,
    SERVER_PRIVATE_CA,         /* the gateway does not trust its certificate's CA */
    SERVER_WRONG_NAME,         /* a web server whose certificate is untrusted and for another name */
    SERVER_CLIENT_CERTIFICATE, /* it requires a client certificate */
} ServerKind;

/* Waits briefly for the guest's first bytes, and dials nothing. Returns 1 if they, or an earlier probe,
 * show that the connection is for a web server. */
int probe_expects_web(Flow *flow);

/* Returns a ServerKind other than SERVER_UNKNOWN, and leaves the guest's bytes unread. `*ret` is NULL, or
 * an unused connection in the flow's pool that can be relayed. -EACCES is a refusal. */
int probe_server(Flow *flow, Upstream **ret, Error *err);

/* Returns 1 if the guest stays silent for a long time, and the server speaks first in a protocol other
 * than HTTP. */
int probe_awaits_greeting(Flow *flow);
