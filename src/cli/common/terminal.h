#pragma once

#include "cli/common/session.h"

/* As session_exec(), on a terminal in the sandbox that follows our own. */
int session_terminal(Session *session, ApiClient *client, json_t *request, Error *err);
