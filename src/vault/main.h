/* The vault process. See vault.h for what it does. */
#pragma once

#include "base/error.h"

/* Loads the keys, and answers the server until SIGTERM. Yields. */
int vault_main(Error *err);
