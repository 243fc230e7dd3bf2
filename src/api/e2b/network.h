/* E2B's network settings, as a policy. */
#pragma once

#include "api/request.h"

#define E2B_GET_WIDER_KEY "get a key that does with `airlock e2b env --allow RULE`, or --policy"

typedef struct {
    const Request *request;
    json_t *settings; /* as they were given, but with no credential; NULL if there were none */
    json_t *policy;
} Network;

/* Removes the secrets that were stored for it, unless a sandbox has come to use them. */
void network_free(Network *network);
#define _network_ _cleanup_(network_free)

/* From the body of a create request. */
int network_for_create(const Request *request, Network *ret, Error *err);

/* From "allowOut" and "denyOut", with no I/O. There allow beats deny and the rest passes; here deny beats
 * allow and the rest is denied. "The rest" is all that `rest` opens, or with NULL the whole internet. */
int network_to_policy(json_t *network, bool has_internet, const json_t *rest, json_t **ret, Error *err);
