/* The MySQL server that the guest talks to. See protocols.h for both functions. */
#pragma once

#include "gateway/flow.h"

int mysql_proxy_serve(Flow *flow, Error *err);
void mysql_proxy_refuse(Flow *flow);
