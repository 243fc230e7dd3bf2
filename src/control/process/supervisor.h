/* Starts a control server's three processes: the vault, the mover and the server. It does for the first two
 * what the launcher does on one machine. All run as the user who started it, so none needs root.
 *
 * Nothing is restarted. If one process ends, so do the others, and whatever runs the replica starts it again.
 */
#pragma once

#include "base/error.h"

/* `listen` and `advertise` override config.yaml, and may be NULL. */
int control_serve(const char *listen, const char *advertise, Error *err);
