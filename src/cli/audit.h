#pragma once

#include "base/json.h"

/* Calls `visit` on each record of the sandbox's log that `query` selects. */
int audit_each(const char *sandbox, const char *query, void (*visit)(void *context, json_t *record),
               void *context, Error *err);

/* One line on stderr with what the sandbox was refused and the flags that would allow it, if anything was. */
void audit_summarize_refusals(const char *sandbox);
