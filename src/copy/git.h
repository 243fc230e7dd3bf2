/* Runs the host's git, so that ignore rules and settings are read exactly as git reads them.
 *
 * The repository may be someone else's, and we may be root. So git only gets commands that write nothing to
 * it, and every way for its settings to make those run a program is turned off. Git reads the global settings
 * of whoever ran sudo. */
#pragma once

#include "async/subprocess.h"

/* The `git_dir` for a command that needs no repository. */
#define GIT_NO_REPOSITORY "/dev/null"

typedef struct {
    const char *git_dir;
    const char *work_tree; /* also where git runs; may be NULL */
    const char *index;     /* replaces the repository's own; may be NULL */
} GitRepository;

/* Appends the command's output. Yields. */
int git_run(GitRepository repository, const char *const *arguments, Buf *out, Error *err);
