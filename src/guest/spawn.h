/* Starts the command that a REQ_EXEC describes, with its user, variables, folder, and pipes or terminal. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

/* Guest init's ends of the child's descriptors. The caller closes them. */
typedef struct {
    pid_t pid;
    int input; /* -1 without FLAG_STDIN */
    int output;
    int errors; /* -1 on a terminal */
    int report; /* reads a SpawnReport if the child could not be set up, and otherwise just ends */
} Child;

typedef struct {
    int code;
    Error err;
} SpawnReport;

/* The child begins its life in `cgroup`. A command that cannot be run exits with 126 or 127. */
int spawn(Str fields, int cgroup, Child *ret, Error *err);

/* Sets the size from the ROWS and COLUMNS in `fields`. */
int terminal_resize(int fd, Str fields);
