#pragma once

#include "async/conn.h"

typedef struct {
    /* Takes what it can off `in`, and appends what is to be sent to `out`. A failure ends the relay. */
    int (*pass)(void *context, bool forth, Buf *in, Buf *out);
    void *context;
} RelayFilter;

/* Copies between two connections until both directions have ended, or either fails. Each half-close is
 * passed on. "Forth" is from `a` to `b`. `filter` may be NULL. */
void relay_both_ways(Conn *a, Conn *b, const RelayFilter *filter);
