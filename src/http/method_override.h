/* The `_method` field, with which many frameworks let a request stand for one of another method. */
#pragma once

#include "http/head.h"

enum {
    OVERRIDE_MAX_BODY = 32 * MIB, /* both as it is sent and decompressed */
};

typedef struct {
    Strv methods;           /* in upper case, each once */
    const char *unreadable; /* why it might name any method at all, or NULL */
} Overrides;

/* Stands in a list of methods for one that could not be read. */
#define METHOD_ANY "any method"

void overrides_list(const Overrides *overrides, Strv *out);
void overrides_free(Overrides *overrides);

/* Whether a framework might look for the field in this request's body, of which `start` has come so far. */
bool overrides_may_be_in_body(const HttpHead *request, Str start);

/* Both add to `out`. Reading a body yields, and fails only if the fiber is cancelled. */
void overrides_read_query(Str query, Overrides *out);
int overrides_read_body(const HttpHead *request, Str body, Overrides *out);
