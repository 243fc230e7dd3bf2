/* The user on whose behalf a command runs, which under sudo is not root. */
#pragma once

#include <sys/types.h>

typedef struct {
    uid_t uid;
    gid_t gid;
} FileOwner;

/* Whoever ran sudo, or NULL if the command is not running under it. */
const FileOwner *sudo_caller(void);

/* That user's home folder, or else our own. NULL if there is none. The caller frees it. */
char *caller_home(void);
