/* Writes the records of protocol/home_export.h, for a home in which nothing changes any more. Private to this
 * folder. */
#pragma once

#include "base/alloc.h"
#include "sandbox/sandbox.h"

/* The oldest first. */
typedef ARRAY_OF(Sandbox *) ExportedSandboxes;

/* Fails, and names it, if anything is not fit for a fleet. Yields. */
int export_records(sqlite3 *database, const ExportedSandboxes *sandboxes, int file, Error *err);
