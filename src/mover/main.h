/* The mover is the host process that carries objects between the server and the store; protocol/mover.h has
 * its calls. It holds the store's credentials, and sees only bytes that are already encrypted. It runs only
 * if config.yaml names a store. */
#pragma once

#include "config/config.h"

/* Serves until the process is stopped. */
int mover_main(const Config *config, Error *err);
