/* Fetches an OAuth token for the vault, which has no network. It runs in a short-lived process of its own. */
#pragma once

#include "outbound/connect.h"

/* Posts a form to a token endpoint, over verified TLS and with the same addresses closed as for a guest.
 * `request` is {"url", "authorization", "body"}, and the answer {"status", "body"}. Runs its own event loop.
 */
int token_request(const Outbound *outbound, Str roots, const json_t *request, json_t **ret, Error *err);
