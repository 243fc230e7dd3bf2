/* One HTTP request and its response, on a connection that is kept alive for the next. The addresses that are
 * closed to guests are open here, since only the operator says where these requests go. */
#pragma once

#include "http/head.h"
#include "mover/backend.h"

typedef struct {
    WebUrl url; /* only its host, port and authority are used */
    bool is_tls;
    bool avoids_proxy;
    usec_t patience; /* how long the connection may stall; 0 for the default */
    HttpHead request;
    Str body;
    const Download *download; /* if set, where the body of a 200 or a 206 goes */

    HttpHead response;
    Buf text;          /* any other body */
    uint64_t received; /* of the download */
} RoundTrip;

/* Applies to the connections that are made from now on. `settings` is as in launcher/aws_settings.h, and
 * `roots` is PEM. `egress` is borrowed. */
void round_trips_configure(const EgressConfig *egress, json_t *settings, Str roots);

/* Sets the server, the method and the target, which is the URL's path and query. It copies `url`. */
int round_trip_begin(RoundTrip *trip, const char *method, const char *url, Error *err);

/* Succeeds whatever the response's status. Fails with -ETIMEDOUT after a stall, and with -EAGAIN after any
 * other failure that may pass. Yields. */
int round_trip_run(RoundTrip *trip, Error *err);

/* Whether a status says that the same request may succeed later. */
bool status_is_transient(unsigned status);

void round_trip_free(RoundTrip *trip);
#define _round_trip_ _cleanup_(round_trip_free)
