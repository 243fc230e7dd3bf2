/* Starts a local server when a command finds none, and waits for one to exit. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"
#include "config/config.h"

/* A client starts a server by running `airlock role` with this name. */
#define BACKGROUND_LAUNCHER "launcher"

/* Starts a server in the background. Returns 1 once it is ready, or 0 if another is starting or stopping.
 * Yields. */
int autostart_server(Error *err);

/* The pid of the launcher that holds the home's lock, or 0. */
pid_t home_lock_holder(void);

/* Returns 0 once `holder` has let go of the lock, or 1 as soon as `or_until`, which may be NULL, returns
 * true. Another client may have started a new server by then. Yields. */
int await_server_exit(pid_t holder, bool (*or_until)(void *), void *argument, Error *err);

/* Reads the home's settings, as far as it can. The server reports what is wrong with them. */
void config_peek(Config *ret);
