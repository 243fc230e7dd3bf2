/* Keeps the fleet's database in step with a sandbox.
 *
 * A report has all of the sandbox as it is at one moment: its state, its view, the files and volumes that
 * have changed, its events and its new audit records. The database commits it in one transaction, and only at
 * the placement's epoch. No request is acknowledged before its effects have been committed that way. What the
 * node does unasked is reported in the background, and again until it gets through. */
#pragma once

#include "member/placement.h"

/* These have a fiber report all that has changed, or only the new audit records. That fiber also releases a
 * sandbox that is suspended and unused, and deletes the local copy of one whose placement is over. Neither
 * yields. */
void sync_soon(Placement *placement);
void sync_records_soon(Placement *placement);

/* One attempt to report it as it is now, which costs no call if nothing has changed. Fails with ERR_MOVED if
 * the sandbox is no longer this node's. Yields. */
int sync_now(Placement *placement, Error *err);

/* The same before an acknowledgement, with further attempts for some seconds. Yields. */
int sync_commit(Placement *placement, Error *err);

/* Releases it, if it is suspended and unused. Yields. */
int sync_release(Placement *placement, Error *err);

/* Ships the audit records that exist now. Yields. */
int sync_records_now(Placement *placement, Error *err);
