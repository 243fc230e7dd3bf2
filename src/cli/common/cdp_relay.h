/* A CDP endpoint on the client's machine, which brings the browser's downloads there. */
#pragma once

#include "base/error.h"

/* Prints the endpoint's URL, and serves it until cancelled. Yields. */
int cdp_relay_run(const char *sandbox, Error *err);
