/* OpenTelemetry, by OTLP/HTTP in its JSON encoding: the feed as logs, and API calls as traces. */
#pragma once

#include "service/oversight/lane.h"

/* W3C Trace Context's `traceparent`. */
typedef struct {
    char trace[33], parent[17]; /* in hex */
    bool is_sampled;
} TraceContext;

/* A header that is missing or malformed starts a new trace. */
TraceContext trace_context_parse(Str header);

typedef struct {
    Str traceparent, method;
    const char *route, *sandbox; /* the second may be NULL */
    unsigned status;
    usec_t start; /* on the wall clock */
} ApiSpan;

/* For a call that has just ended. Does nothing without a collector, and does not yield. */
void otlp_add_span(const Caller *caller, const ApiSpan *span);

/* The rest is for this folder. */

void otlp_start(Service *service);

/* Stores the spans that are in memory. Yields. */
void otlp_queue_spans(Service *service);

/* Returns once it is cancelled, or the subscription is no longer this server's. */
void otlp_export(Subscriber *subscriber);
