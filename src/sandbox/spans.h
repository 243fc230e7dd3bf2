/* Running totals of the time that this server's sandboxes take to start and to end, so that /metrics can show
 * whether a slow create is Airlock's doing, the VMM's or the guest's. Nothing here yields. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

typedef enum {
    SPAN_FILES,     /* cloning a snapshot for a sandbox */
    SPAN_JAIL,      /* making its jail */
    SPAN_VMM_START, /* the VMM starting, and loading the snapshot */
    SPAN_GATEWAY,   /* starting and configuring the gateway, beside that span and the next */
    SPAN_GUEST,     /* the guest taking its time and its random seed */
    SPAN_FLUSH,     /* flushing a new sandbox's files, beside that span */
    SPAN_VMM_EXIT,  /* the kernel freeing a VMM that has been killed */
    SPAN_REMOVAL,   /* all of a removal, including the last span */
    SPAN_COUNT,
} Span;

void span_add(Span span, usec_t duration);

static inline void span_end(Span span, usec_t start) {
    span_add(span, clock_now() - start);
}

/* {NAME: {"seconds", "count"}}. */
json_t *spans_describe(void);
