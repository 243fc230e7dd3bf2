/* The user on whose behalf the command runs. */
#pragma once

#include "archive/tar.h"

/* Whoever ran sudo, or NULL if the command is not running under it. */
const FileOwner *sudo_caller(void);

/* That user's home folder, or else our own. NULL if there is none. The caller frees it. */
char *caller_home(void);
