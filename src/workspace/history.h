/* Makes the ".git" that a guest gets for one of the user's repositories.
 *
 * It is made anew, and not copied. So it stands alone even for a worktree, a submodule or a clone that
 * borrows its objects. It has only the objects that branches, tags and the index lead to: a stash, or a
 * commit that was undone, may hold a file that is now ignored. It has no hooks, no reflogs and no
 * credentials. */
#pragma once

#include "workspace/checkout.h"

/* Fills the empty git directory `git_dir`. Its objects are in at most one pack. Yields. */
int history_stage(const Repository *repository, const char *git_dir, Error *err);

/* Appends the patterns that git ignores in `folder`, other than those in its own .gitignore files. Yields. */
void history_append_excludes(const char *folder, Buf *out);

/* Writes a pack and its index into `git_dir`, of objects that `from` has. `options` and `input` choose them,
 * as for `git pack-objects`. Yields. */
int history_write_pack(GitRepository from, const char *const *options, Str input, const char *git_dir,
                       Error *err);

/* The path of the pack in such a git directory, without ".pack", or NULL. The caller frees it. */
char *history_find_pack(const char *git_dir);
