/* The template that an agent runs in: another template, with the agent installed on top. */
#pragma once

#include "base/json.h"

/* Builds it if the server does not have it, or if `rebuilds`, and shows the progress. The caller frees
 * `*ret`, which is its name. Yields. */
int agent_template_ensure(const char *agent, const json_t *preset, const char *base, bool rebuilds,
                          char **ret, Error *err);
