/* Running other programs to completion. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "base/error.h"

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *const *argv;
    const char *folder;        /* to run in; ours if NULL */
    Str input;                 /* for stdin */
    Buf *output;               /* takes stdout, up to 256 MiB */
    void (*on_line)(Str line); /* sees each line of stderr as it comes */
    usec_t timeout;
    const int *input_fd, *output_fd; /* for streams, in the place of `input` and `output` */
} Subprocess;

/* Fails, quoting the end of stderr, unless the tool exits with 0. The tool dies with its caller. */
int subprocess_run(const Subprocess *tool, Error *err);

/* Looks for a bare name in the system's folders alone, whatever PATH says.
 * The caller frees the result, if any. */
char *program_find(const char *name);
