/* `airlock diff` and `airlock apply`, and the same steps for the commands that end with them. Every call
 * yields, and returns an exit status or fails. */
#pragma once

#include "base/error.h"

enum {
    EXIT_INCOMPLETE = 3 /* some change was in conflict, held back or refused */
};

/* As `airlock apply SANDBOX`. */
int workspace_apply_to_source(const char *sandbox, Error *err);

/* Lists the changes on stderr. On a terminal it then offers to show and apply them, and applies only what it
 * has listed. Otherwise it names the commands that do. */
int workspace_review(const char *sandbox, Error *err);

/* False only if it is certain that the task has changed no file. */
bool workspace_may_have_changes(const char *sandbox);
