/* In a fleet, a few things that an API has for a client are in the memory of one control server: a console
 * session, an E2B build, a watcher. Such a thing is pinned to its server under a key (service/fleet.h), and
 * the others pass requests for it on. On one machine nothing is pinned. */
#pragma once

#include "api/request.h"

/* Returns 1 if another server has the key, and has answered the request. Returns 0 if there is none. The
 * request's body must be unread, or be in its `json`. Yields. */
int request_forward(Request *request, const char *key, Error *err);
