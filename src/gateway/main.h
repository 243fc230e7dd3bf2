/* The gateway process: one for each sandbox. See gateway.h for what it does. */
#pragma once

#include "base/error.h"

/* Serves the guest and the server on the descriptors that the launcher passed in. Yields. */
int gateway_main(Error *err);
