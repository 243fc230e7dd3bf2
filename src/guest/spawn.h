/* Starting the command that REQ_EXEC describes. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

/* The agent's ends of the child's descriptors. */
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

/* To the ROWS and COLUMNS in `fields`. */
int terminal_resize(int fd, Str fields);
