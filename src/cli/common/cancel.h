/* For commands that have temporary files to delete, however they end. */
#pragma once

#include "async/fiber.h"
#include "base/error.h"

/* Runs `work`, which returns an exit status. SIGINT, SIGTERM and SIGHUP cancel it, so that it unwinds,
 * instead of ending the process. Yields. */
int run_until_signal(int (*work)(void *, Error *), void *argument, Error *err);
