/* Puts a task's changes on a new branch of the user's repository, and leaves its work tree and index alone.
 *
 * No tree or commit of the guest's enters the repository. Each of the task's commits is made anew, from those
 * of its changes that pass the screen. A last commit then brings the branch to what `diff` shows. It leaves
 * out the changes that the user had not committed, where they can be told from the task's. A submodule that
 * the task changed gets a branch of the same name. */
#pragma once

#include "workspace/result.h"
#include "workspace/screen.h"

/* The result must have been fetched with its commits. The outcomes go to the screen's report. `ret` stays
 * empty if there is nothing to commit, and in a dry run. Yields. */
int apply_to_branch(const TaskResult *result, Screen *screen, const char *name, bool is_dry_run, GitId *ret,
                    Error *err);
