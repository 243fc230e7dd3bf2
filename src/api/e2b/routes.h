/* Which requests on the server's one port are from E2B's clients. */
#pragma once

#include "api/request.h"

#define E2B_SEE_DOCS "docs/e2b.md lists what it does"
#define E2B_GET_ADMIN_KEY "get an admin's key with `airlock e2b env --role admin`"

/* For envd or a guest's port, which one of the sandbox's own tokens opens. */
bool e2b_is_for_sandbox(const Request *request);
int e2b_serve_sandbox(Request *request, Error *err);

/* The routes of the control plane if the request is for that, and otherwise NULL. From here on its key is
 * where /v1 has it, and the router applies the same rules. */
const Route *e2b_select_routes(Request *request);

/* POST /v1/e2b. */
int e2b_get_address(Request *request, Error *err);
