#pragma once

#include "base/conn.h"

/* Copies between two connections until both directions have ended, or either fails. Each half-close is
 * passed on. `counts` gets the bytes that went from `a` to `b`, and from `b` to `a`. */
void relay_both_ways(Conn *a, Conn *b, uint64_t counts[2]);
