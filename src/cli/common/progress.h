/* Shows how far a sandbox's upload or download has come, while a call waits for it. */
#pragma once

#include "client/client.h"

/* As api_call(). Once the call has taken a second, and if stderr is a terminal, one line there follows the
 * transfer of `sandbox`. The line is erased at the end. Yields. */
int api_call_with_progress(const char *sandbox, const char *method, const char *path, json_t *body,
                           json_t **ret, Error *err);

/* The same, for a create, which may have to fetch its template's image. Consumes `request`. */
int create_with_progress(ApiClient *client, json_t *request, json_t **ret, Error *err);
