/* Making a sandbox for a caller: in its tenant, under its ceiling, and once for each Idempotency-Key. */
#pragma once

#include "api/request.h"

/* `order` is as the body of /v1's request. `more` is added to the stored spec, and may be NULL. */
int creation_begin(const Request *request, json_t *order, json_t *more, json_t *warnings, Sandbox **ret,
                   Error *err);

/* Takes the result of answering the caller, and passes it on. */
int creation_end(Sandbox *sandbox, int result);
