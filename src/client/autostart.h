#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* What `airlock role` calls the launcher when a client starts it. */
#define BACKGROUND_LAUNCHER "launcher"

/* Starts a server in the background. Returns 1 once it works, or 0 if another is starting or stopping. */
int autostart_server(Error *err);

/* Who has the home's lock, or 0. */
pid_t home_lock_holder(void);

/* Returns 0 once that server has wholly stopped, though a client may have started the next; or 1 once
 * `or_until` holds. */
int await_server_exit(pid_t holder, bool (*or_until)(void *), void *argument, Error *err);
