/* The host's part in running code. The rest is in the guest; see templates/code-interpreter-v1. */
#pragma once

#include "api/request.h"

/* For a request on its way to the interpreter's port. That service was started before its sandbox existed, so
 * it is told the variables that a command would have. */
void interpreter_brief(HttpHead *request, const Sandbox *sandbox);
