/* Collects the paths that a copy has left out, to report them in one line. Zero is a valid initial state. */
#pragma once

#include "base/buf.h"

typedef struct {
    Buf names; /* the first few */
    size_t count;
} LeftOut;

/* `path` is absolute, and may hold any bytes. */
void left_out_add(LeftOut *list, const char *path);

/* The first few, and how many more there are. Call it only once. */
const char *left_out_names(LeftOut *list);

/* Says "left out WHAT: NAMES", unless there are none. */
void left_out_report(LeftOut *list, const char *what);
void left_out_free(LeftOut *list);
