#pragma once

#include "base/error.h"

/* What `airlock role` calls the launcher when a client starts it. */
#define BACKGROUND_LAUNCHER "launcher"

/* Starts a server in the background. Returns 1 once it works, or 0 if another is starting or stopping. */
int autostart_server(Error *err);

/* Returns once the home's server has wholly stopped. */
int await_server_exit(Error *err);
