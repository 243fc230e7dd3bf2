#pragma once

#include "dialer/outbound.h"

/* Posts a form to a token endpoint, over verified TLS and past the same closed ranges as a guest's traffic.
 * `request` is {"url", "authorization", "body"}, and the answer {"status", "body"}. Runs its own event loop.
 */
int token_request(const Outbound *reach, Str roots, const json_t *request, json_t **ret, Error *err);
