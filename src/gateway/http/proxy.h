/* The HTTP server that the guest talks to on an inspected connection. */
#pragma once

#include "gateway/flow.h"

/* Terminates TLS if the guest starts it, and then forwards or refuses each HTTP/1.1 or HTTP/2 request
 * until the connection ends. On a denied flow it only explains the refusal. Yields. */
int proxy_serve(Flow *flow, Error *err);

/* The same, for a denied flow. It tells an SSH client too, and any other with a line of text. Yields. */
void proxy_refuse(Flow *flow);
