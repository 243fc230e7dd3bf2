/* Tables of routes: finding a request's route in one, reading its JSON body within limits, and running its
 * handler. Every API has such a table. */
#pragma once

#include "api/request.h"

/* Fills in the request's parameters. Fails with ERR_METHOD_NOT_ALLOWED if the path is known, but not with
 * that method. */
int router_find(Request *request, const Route *routes, const Route **ret, Error *err);

/* For a request that has been authorised. Yields. */
int router_run(Request *request, const Route *route, Error *err);

/* Reads the body within the usual limits, for a route with ROUTE_STREAMS_BODY that parses its own JSON.
 * Yields. */
int router_read_json_text(Request *request, Buf *text, Error *err);

/* Parses an object within the same limits, for a route whose body has JSON inside it. */
int router_parse_json(Str text, json_t **ret, Error *err);
