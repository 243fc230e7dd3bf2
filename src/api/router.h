#pragma once

#include "api/request.h"

/* Answers the client's requests, one after another, until the connection ends. */
void router_serve(Client *client, const Route *routes);

/* For a route with ROUTE_STREAMS_BODY that parses its own JSON: the body, within the usual limits. */
int router_read_json_text(Request *request, Buf *text, Error *err);

/* For one that finds JSON within its body. */
int router_parse_json(Str text, json_t **ret, Error *err);

/* Fills in the request's parameters. ERR_METHOD_NOT_ALLOWED if the path is known, but not with that method.
 */
int router_find(Request *request, const Route *routes, const Route **ret, Error *err);

/* For a request that has been let in. */
int router_run(Request *request, const Route *route, Error *err);
