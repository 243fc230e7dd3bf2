/* Merges a task's changes into the files of a checkout. Git's index and history are left alone.
 *
 * Each file is merged three ways, from the base. A conflict in text leaves git's markers. For any other, the
 * user's file stays, and the task's is written beside it. A file that cannot be written is reported as a
 * conflict, and the others are still applied. */
#pragma once

#include "workspace/result.h"
#include "workspace/screen.h"

/* The outcomes go to the screen's report. With `is_dry_run`, nothing is written. Yields. */
int apply_to_files(const TaskResult *result, Screen *screen, bool is_dry_run, Error *err);
