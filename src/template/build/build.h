/* Builds a template from a definition, on the server. */
#pragma once

#include "template/build/builder.h"

/* Everything in it is borrowed until template_build() returns. */
typedef struct {
    Node *node;
    const char *tenant, *name;
    json_t *definition; /* see definition.h */
    json_t *policy;     /* the effective policy of the build's sandboxes, in its stored form */
    BuildProgress progress;
    const char *key;       /* the id of the API key that asks, or "" */
    struct Ticket *ticket; /* for the specs of its sandboxes */
} BuildRequest;

/* Returns 1 once the template is in place. If the cache lacks some uploads, it appends their keys to
 * `missing`, does nothing else, and returns 0. Yields. */
int template_build(const BuildRequest *request, json_t *missing, Error *err);

/* Empties a tenant's build cache. Fails while that tenant is building. Yields. */
int build_cache_prune(const char *tenant, Error *err);
