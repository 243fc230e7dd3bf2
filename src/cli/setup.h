/* Runs `airlock setup` for the commands that meet a stock template that has yet to be built. These calls
 * block, and show its progress. */
#pragma once

#include "base/json.h"

int setup_stock_template(const char *name, bool rebuilds, Error *err);

/* Builds the stock template that a request for a sandbox names, if that is missing and we are the host's
 * operator. For anyone else, the server's refusal says what to do. */
int setup_missing_template(const json_t *request, Error *err);
