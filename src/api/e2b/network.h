/* Translates E2B's network settings into a policy.
 *
 * At E2B, "allowOut" beats "denyOut", and whatever neither names is allowed. In a policy, deny beats allow,
 * and whatever neither names is denied. So the allowed ranges are cut out of the denied ones, and "everything
 * else" becomes explicit rules: those of the API key's policy. */
#pragma once

#include "api/request.h"

typedef struct {
    const Caller *caller; /* borrowed */
    json_t *settings;     /* as they were given, but with credentials replaced; NULL if there were none */
    json_t *policy;
} Network;

/* Each reads the request's body, and may store temporary secrets for it. `*ret` starts zeroed, and must be
 * freed even after a failure. Both yield. */
int network_for_create(const Request *request, Network *ret, Error *err);
int network_for_update(const Request *request, Network *ret, Error *err);

/* Deletes those secrets, unless a sandbox now uses them. Yields. */
void network_free(Network *network);
#define _network_ _cleanup_(network_free)

/* The translation of "allowOut" and "denyOut" alone, which does no I/O. `rest` is the policy that stands for
 * everything else, or NULL for the whole internet. */
int network_to_policy(json_t *network, bool has_internet, const json_t *rest, json_t **ret, Error *err);
