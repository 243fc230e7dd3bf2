/* Pulls an image from a registry into the build cache, for a client that cannot do that itself. A puller
 * process speaks to the registry (image/oci/puller.h), and the server only hashes and stores its layers. */
#pragma once

#include "node/node.h"

typedef struct {
    int puller;      /* the socket to it */
    int grant;       /* a copy of its socket to the dialer, with which to cut it off */
    json_t *env;     /* the image's, as a list of NAME=VALUE */
    json_t *uploads; /* the keys of its layers in the build cache */
} Pull;

#define PULL_CLOSED ((Pull){-1, -1})

/* Reads the image's manifest. `policy` is an effective policy in its stored form, and says what the puller
 * may reach. `credentials` is USER:PASSWORD, or empty. Close `pull` even if this fails. Yields. */
int pull_open(Pull *pull, const Node *node, json_t *policy, const char *reference, const char *credentials,
              Error *err);
void pull_close(Pull *pull);
#define _pull_ _cleanup_(pull_close)

/* Stores one layer in the tenant's build cache, and fails if it has more than `limit` bytes. Yields. */
int pull_layer(const Pull *pull, size_t index, const char *tenant, uint64_t limit, Error *err);
