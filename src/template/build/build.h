/* Building a template from a plan. Every step's result goes into the build cache, and that is also how one
 * stage reaches the next: so a build is just the steps whose results are not there yet. */
#pragma once

#include "template/build/builder.h"

typedef struct {
    Node *node;
    const char *tenant, *name;
    json_t *plan;
    json_t *terms; /* for its sandboxes */
    BuildProgress progress;
    const char *key; /* the id of the API key that asks, or "" */
} BuildRequest;

/* Returns 1 once the template is in place. If uploads are lacking, it adds their keys to `missing`, does
 * nothing else, and returns 0. */
int template_build(const BuildRequest *request, json_t *missing, Error *err);

/* Empties a tenant's build cache. */
int build_cache_prune(const char *tenant, Error *err);
