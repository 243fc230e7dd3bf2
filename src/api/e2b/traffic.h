/* Requests from E2B's clients to a sandbox itself: to envd, or to a port of the guest.
 *
 * These carry no API key. They name the sandbox in the host name or in headers, and show one of the two
 * tokens that creating or connecting returned. The access token opens envd and every port, and the traffic
 * token only the ports. A URL for /files may be signed with the access token instead. */
#pragma once

#include "api/request.h"

/* Does not yield. */
bool e2b_is_for_sandbox(const Request *request);

/* Authenticates the request, resumes the sandbox if its settings allow that, and serves it. Yields. */
int e2b_serve_sandbox(Request *request, Error *err);
