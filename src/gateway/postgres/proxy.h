/* The PostgreSQL server that the guest talks to. See protocols.h for both functions. */
#pragma once

#include "gateway/flow.h"

int postgres_proxy_serve(Flow *flow, Error *err);
void postgres_proxy_refuse(Flow *flow);
