/* Many web frameworks let a request override its own method, with a `_method` field or a header, and some its
 * path. This finds every method and path that a server might act on, so that a policy can check them all. */
#pragma once

#include "http/head.h"

enum {
    OVERRIDE_MAX_BODY = 32 * MIB, /* both as it is sent and decompressed */
};

typedef struct {
    Strv methods;           /* in upper case, each once */
    const char *unreadable; /* why the request must be assumed to name any method, or NULL */
} Overrides;

/* Stands in a list of methods for one that could not be read. */
#define METHOD_ANY "any method"

/* Appends the methods, and METHOD_ANY if the request was unreadable. */
void overrides_list(const Overrides *overrides, Strv *out);
void overrides_free(Overrides *overrides);

/* Whether a framework might look for the field in this request's body, of which `start` has come so far. */
bool overrides_may_be_in_body(const HttpHead *request, Str start);

/* Both add to `out`. Reading a body yields, and fails only if the fiber is cancelled. */
void overrides_read_query(Str query, Overrides *out);
int overrides_read_body(const HttpHead *request, Str body, Overrides *out);

/* Appends the request's method, and any that a header or the query gives instead. False if there are too
 * many. */
bool http_list_methods(const HttpHead *request, Strv *out);

/* The same for its path, which X-Original-URL and X-Rewrite-URL override. */
bool http_list_paths(const HttpHead *request, Strv *out);
