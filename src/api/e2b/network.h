/* E2B's network settings, as a policy. */
#pragma once

#include "api/api.h"

/* From the body of a create request. */
int network_for_create(const Request *request, json_t **policy, Error *err);

/* From "allowOut" and "denyOut", with no I/O. There allow beats deny and the rest passes; here deny beats
 * allow and the rest is denied. "The rest" is all that `ceiling` opens, or with none the whole internet. */
int network_to_policy(json_t *network, bool has_internet, const json_t *ceiling, json_t **ret, Error *err);
