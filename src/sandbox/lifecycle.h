/* A sandbox's changes of state: pausing, suspending, resuming and removal. state.h has the table that they
 * follow. Every function here yields.
 *
 * A sandbox is suspended exactly while its folder has PART_SAVE, whatever the database says. That file is
 * renamed into place while the guest is frozen, and is renamed to PART_RESUMED before the guest next runs.
 * So after a crash there is never both a save and a guest that has run on from it. PART_RESUMED is deleted
 * once the guest has answered, and before it gets any request. If the VMM is lost before then, the file is
 * renamed back, and the sandbox is suspended again with nothing lost. */
#pragma once

#include "sandbox/sandbox.h"
#include "store/save.h"

/* Operations, for sandbox_perform(). Each succeeds at once if there is nothing to do. `boot` points to a
 * bool: whether to boot the disk instead of restoring the memory. `reason` is for `inspect` to show. */
int sandbox_pause(Sandbox *sandbox, void *unused, Error *err);
int sandbox_suspend(Sandbox *sandbox, void *unused, Error *err);
int sandbox_suspend_because(Sandbox *sandbox, void *reason, Error *err);
int sandbox_resume(Sandbox *sandbox, void *boot, Error *err);

/* An operation for a sandbox that has failed: saves its disk, and leaves it suspended with that alone. */
int sandbox_suspend_disk(Sandbox *sandbox, void *unused, Error *err);

/* For any fiber: resumes the sandbox if need be, and returns when it is ready for a request. */
int sandbox_wake(Sandbox *sandbox, Error *err);

/* Waits until a guest that has just been let run has its clock, its seed and its volumes, or has been stopped
 * again. */
int sandbox_await_ready(Sandbox *sandbox, Error *err);

/* The rest is only for the owner and its operations. */

/* Moves the sandbox to the state that the table gives for `event`, which it must accept, and announces,
 * audits and stores that. The state changes even if it cannot be stored, since a full disk must not keep a
 * sandbox from being removed. `reason` may be empty. */
int sandbox_transition(Sandbox *sandbox, SandboxEvent event, const char *reason, Error *err);

/* Renames the draft's PART_SAVE into the folder of a sandbox that is not running. This is the moment at which
 * it becomes suspended. */
int sandbox_commit_save(Sandbox *sandbox, const Folder *draft, Error *err);

/* After that: removes what is left of the live guest, and enters the state. It may be repeated. */
int sandbox_finish_suspend(Sandbox *sandbox, Error *err);

/* An operation: removes the VMM, the gateway and the leftover files of a suspended or failed sandbox. */
int sandbox_clean_up(Sandbox *sandbox, void *unused, Error *err);

/* Runs the guest that sandbox_stage() made of `save`, which is NULL if the disk was booted. */
int sandbox_run_staged(Sandbox *sandbox, const Save *save, const Folder *staged, Error *err);

/* After the VMM is lost: goes back to the save that it was resumed from. False if that is gone. */
bool sandbox_undo_resume(Sandbox *sandbox);

/* Removes the sandbox, and tries again until nothing of it is left or the server stops. */
void sandbox_tear_down(Sandbox *sandbox);
