/* Questions for the host's git, so that its rules are read as it reads them.
 *
 * The repository may be someone else's, and we may be root. So git is only asked things that write nothing,
 * and every way for a repository's settings to make those run a command is turned off. It reads the global
 * settings of whoever ran sudo. */
#pragma once

#include "async/subprocess.h"

/* For questions about no repository. */
#define GIT_NO_REPOSITORY "/dev/null"

typedef struct {
    const char *git_dir;
    const char *work_tree; /* also where git runs; may be NULL */
    const char *index;     /* in the place of the repository's own; may be NULL */
} GitRepository;

/* Appends the command's output. Yields. */
int git_ask(GitRepository repository, const char *const *arguments, Buf *out, Error *err);
