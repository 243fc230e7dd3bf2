#pragma once

#include "api/api.h"

/* Answers the client's requests, one after another, until the connection ends. */
void router_serve(Client *client, const Route *routes);

/* For a route with ROUTE_STREAMS_BODY that parses its own JSON: the body, within the usual limits. */
int router_read_json_text(Request *request, Buf *text, Error *err);
