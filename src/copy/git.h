/* Runs the host's git, so that ignore rules and settings are read exactly as git reads them.
 *
 * The repository may be someone else's, and we may be root. So git gets only commands that write nothing to
 * it, unless it runs as the repository's owner, and every way for its settings to make those run a program is
 * turned off. Git reads the global settings of whoever ran sudo. */
#pragma once

#include "async/subprocess.h"

/* The `git_dir` for a command that needs no repository. */
#define GIT_NO_REPOSITORY "/dev/null"

typedef struct {
    const char *git_dir;
    const char *work_tree; /* also where git runs; may be NULL */
    const char *index;     /* replaces the repository's own; may be NULL */
    bool as_owner;         /* if we are root, git runs as the owner of `git_dir` */

    /* We made it, and git reads no settings but its own. It may hold a guest's objects, so git's memory and
     * files are limited, unless `is_unlimited`. */
    bool is_scratch, is_unlimited;
} GitRepository;

/* Appends the command's output to `out`, which may be NULL. Yields. */
int git_run(GitRepository repository, const char *const *arguments, Buf *out, Error *err);

/* The same, with the input and output that `streams` has. Yields. */
int git_run_with(GitRepository repository, const char *const *arguments, Subprocess streams, Error *err);

/* Returns 1 if `folder` has a ".git" that leads to a repository. It may be empty, or name a folder that has
 * gone. Yields. */
int git_is_work_tree(const char *folder, Error *err);
