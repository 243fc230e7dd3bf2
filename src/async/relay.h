/* Copies bytes both ways between two connections, as a TCP proxy does. */
#pragma once

#include "async/conn.h"

typedef struct {
    /* Consumes what it can of `in`, and appends what is to be sent to `out`. A failure ends the relay. */
    int (*pass)(void *context, bool a_to_b, Buf *in, Buf *out);
    void *context;
} RelayFilter;

/* Copies between two connections until both directions have ended, or either fails. Each half-close is
 * passed on. `filter` may be NULL. The caller closes both afterwards. Yields. */
void relay_both_ways(Conn *a, Conn *b, const RelayFilter *filter);
