/* E2B's routes for a sandbox's logs and metrics. Both yield. */
#pragma once

#include "api/request.h"

/* The logs are the sandbox's audit records. */
int e2b_get_logs(Request *request, Error *err);

/* The guest reports these itself, so they can be forged. /v1 has the ones that the host measures. */
int e2b_get_metrics(Request *request, Error *err);
