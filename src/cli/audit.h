/* Reads a sandbox's audit log through the API, for `airlock audit` and other commands. Both calls yield. */
#pragma once

#include "base/json.h"

/* Calls `visit` on each record of the sandbox's log that `query` selects. */
int audit_each(const char *sandbox, const char *query, void (*visit)(void *context, json_t *record),
               void *context, Error *err);

/* If the sandbox was denied any hosts, prints one line on stderr that names them and the options to allow
 * them. */
void audit_summarize_refusals(const char *sandbox);
