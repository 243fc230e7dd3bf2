/* What the files of this folder share in one server. */
#pragma once

#include "async/rate_limit.h"
#include "async/tls.h"
#include "service/oversight/backend.h"
#include "service/source_limit.h"

struct Oversight {
    char *url, *console_url; /* NULL if the server does not know where people reach it */
    FiberGroup tasks;
    SSL_CTX *tls; /* for its own requests; made at the first */

    /* feed.c: the latest position of each tenant that has had an entry since `floor`. */
    struct {
        json_t *latest;
        uint64_t floor, end;
        usec_t polled;
        Lock polling;
    } growth;

    /* subscriptions.c */
    LIST_HEAD(, Subscriber) subscribers;
    bool subscriptions_have_changed;
    Cond changed;

    /* otlp.c: the spans that have yet to be queued, separated by commas. */
    Buf spans;
    Cond has_spans;

    /* sso.c */
    json_t *provider;
    usec_t provider_expires;
    RateLimit discoveries;
    SourceLimits sign_ins;
};

static inline Oversight *oversight_of(Service *service) {
    return *backend_oversight(service);
}
