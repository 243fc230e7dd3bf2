/* The server's side of a pull from a registry; see image/oci/puller.h. Layers pass through unread. */
#pragma once

#include "node/node.h"

typedef struct {
    int puller, grant;
    json_t *env;     /* the image's, as a list of NAME=VALUE */
    json_t *uploads; /* the keys of its layers in the build cache */
} Pull;

#define PULL_CLOSED ((Pull){-1, -1})

/* `terms` say what the puller may reach. `credentials` is USER:PASSWORD, or empty. */
int pull_open(Pull *pull, const Node *node, json_t *terms, const char *reference, const char *credentials,
              Error *err);
void pull_close(Pull *pull);
#define _pull_ _cleanup_(pull_close)

/* Into the tenant's build cache. It may hold up to `room` bytes. */
int pull_layer(const Pull *pull, size_t index, const char *tenant, uint64_t room, Error *err);
