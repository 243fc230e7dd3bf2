/* E2B's API, so that its SDKs and its CLI work against Airlock. docs/guides/e2b.md says where it differs.
 *
 * It has two halves, both served on the same port as /v1. The control plane, whose routes are listed here,
 * takes an API key and translates each request into calls to the service. Requests to a sandbox itself take
 * that sandbox's tokens, and begin in traffic.h. */
#pragma once

#include "api/request.h"

/* Returns the control plane's routes if the request is for it, and otherwise NULL. It also moves the API key
 * to the header where /v1 has it, so that the router authenticates both alike. Does not yield. */
const Route *e2b_select_routes(Request *request);

/* The handler of POST /v1/e2b, which tells `airlock e2b env` where clients can reach this API. Yields. */
int e2b_get_address(Request *request, Error *err);
