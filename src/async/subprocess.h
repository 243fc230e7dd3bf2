/* Runs another program to completion, such as git, curl or mke2fs. No shell is involved. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/strv.h"

/* Everything here is borrowed. */
typedef struct {
    const char *const *argv;
    const char *folder;        /* the working folder, or NULL for ours */
    Str input;                 /* for stdin */
    Buf *output;               /* receives stdout, up to 256 MiB */
    void (*on_line)(Str line); /* sees each line of stderr as it comes */
    usec_t timeout;
    bool may_exit_with_1;            /* that counts as success too */
    int *exit_status;                /* if given, any exit counts as success, and this gets its status */
    const int *input_fd, *output_fd; /* for streaming, instead of `input` and `output` */
} Subprocess;

/* Fails, quoting the end of stderr, unless the program exits with 0. The program is killed if its caller dies
 * or is cancelled. Yields; outside a fiber, blocks. */
int subprocess_run(const Subprocess *subprocess, Error *err);

/* The path of a program, or NULL. A bare name is looked for only in the system's folders, whatever PATH says.
 * The caller frees the result. */
char *program_find(const char *name);
