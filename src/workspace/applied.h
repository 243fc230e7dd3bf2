/* Remembers what was last applied from a sandbox to a folder. The next `apply` merges from there, as git does
 * from the last merge, so a file that the task goes on changing does not conflict with its own earlier
 * version.
 *
 * The records are in the user's state folder: a guest that could choose them could undo the user's edits.
 * Without a record the merge starts from the base, which can only find more conflicts. These calls block. */
#pragma once

#include "copy/diff.h"

/* Gives each file as it was in the base and as it was applied, with contents and without ids. */
void applied_read(const char *sandbox, const char *folder, Diff *ret);

/* Adds a file to the bytes of a new record, unless it is too large. */
void applied_append(Buf *record, const FileDiff *file);

/* Replaces the record, and deletes those that have long been unused. A failure is only logged. */
void applied_write(const char *sandbox, const char *folder, Str record);
