/* Pausing, suspending and resuming.
 *
 * A sandbox is suspended exactly while its folder has PART_SAVE. That file comes with a rename while the
 * guest is frozen, and becomes PART_RESUMED before the guest next runs, so at no moment are there two guests
 * that both could count. PART_RESUMED goes once the guest has answered, and before it gets any request. If
 * the VMM is lost before then, the sandbox is suspended again. */
#pragma once

#include "sandbox/owner.h"
#include "store/save.h"

/* Operations, each of which does nothing if it has been done. That of resume is a bool: whether to boot. */
int sandbox_pause(Sandbox *sandbox, void *unused, Error *err);
int sandbox_suspend(Sandbox *sandbox, void *unused, Error *err);
int sandbox_resume(Sandbox *sandbox, void *boot, Error *err);

/* As sandbox_suspend(), with a reason for `inspect` to show. */
int sandbox_suspend_because(Sandbox *sandbox, void *reason, Error *err);

/* For anyone: resumes it if need be, and returns when it is ready for a request. */
int sandbox_wake(Sandbox *sandbox, Error *err);

/* Until a guest that was let run has its clock and its seed, or has been stopped again. */
int sandbox_await_ready(Sandbox *sandbox, Error *err);

/* The rest is for other operations. */

/* Makes the draft's PART_SAVE the sandbox's, which must not be running. From here on it is suspended. */
int sandbox_commit_save(Sandbox *sandbox, const Folder *draft, Error *err);

/* After that: removes what is left of the live guest, and enters the state. */
int sandbox_settle(Sandbox *sandbox, Error *err);

/* For the owner of one whose VMM has ended: returns true if there was a save to go back to. */
bool sandbox_undo_resume(Sandbox *sandbox);

/* A chore: settles once more a sandbox at rest whose jail could not be removed. */
usec_t tidy_due(const Sandbox *sandbox);
int tidy_up(Sandbox *sandbox, void *unused, Error *err);

/* Runs what sandbox_stage() made of `save`.  */
int sandbox_revive(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err);
