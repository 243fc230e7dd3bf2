/* The guest's name server. */
#pragma once

#include "gateway/flow.h"

/* Answers datagrams until the fiber is cancelled. `gateway` is the Gateway. Yields. */
void dns_serve_udp(void *gateway);

/* Answers queries on one TCP connection, until it closes or stays idle. Yields. */
void dns_serve_tcp(Flow *flow);
