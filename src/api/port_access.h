/* Requests for a guest's port that bring a token in place of an API key.
 *
 * Port P of sandbox S has a host name of its own, P-S.DOMAIN, so that its pages share an origin neither with
 * the API nor with another port. A link has the token in its query. The first request trades that for a
 * cookie, and later ones are passed to the guest without it. */
#pragma once

#include "api/port_token.h"
#include "api/tunnel.h"

/* Whether the request's Host is a port's. Such a request never reaches the API. */
bool port_is_addressed(const HttpHead *request);

/* Answers such a request. Yields. */
int port_proxy(Request *request, Error *err);

/* Whether the request has a token that was issued for that port. Its API key may have ended since. */
bool port_has_token(const Request *request, Str id, uint16_t port);

/* For a route at the API's own origin, where only a token in the query counts. Returns 1 with the guest,
 * having counted the connection against the token's holder, or 0 if there is no valid token. Yields. */
int port_open_by_link(Request *request, Str id, uint16_t port, GuestHandle **ret, Error *err);
