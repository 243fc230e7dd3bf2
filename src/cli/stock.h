/* Stock templates, for the commands that meet one that has yet to be built. */
#pragma once

#include "base/json.h"

/* Runs `airlock setup` for it, and shows its progress. */
int setup_stock_template(const char *name, bool afresh, Error *err);

/* Builds the template of a request for a sandbox, if that is called for and we are the one to do it. If we
 * are not, the server will say who is. */
int setup_missing_template(const json_t *request, Error *err);
