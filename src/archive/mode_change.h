/* Symbolic modes, like u=rwX,go=rX, as POSIX defines them for chmod. There is no umask. */
#pragma once

#include <sys/types.h>

/* `*mode` includes the file's type, on which "X" depends. Fails with -EINVAL if `text` is malformed. */
int mode_change(const char *text, mode_t *mode);
