/* Interactive sessions: puts our terminal in raw mode, and connects it to one in the sandbox over a
 * WebSocket. */
#pragma once

#include "cli/common/session.h"

/* As session_exec(), but on a terminal whose size follows ours. Yields. */
int session_terminal(Session *session, ApiClient *client, json_t *request, Error *err);
