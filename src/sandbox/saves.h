/* Writing a sandbox to a save, and unpacking a save into files that a VMM can restore. Suspend, resume,
 * checkpoints, forks and saved templates are built from these steps, which are only for operations. They work
 * in a draft folder and leave the sandbox's own files alone. All but those that say otherwise yield. */
#pragma once

#include "sandbox/capture.h"
#include "sandbox/save_keys.h"

typedef enum {
    SAVE_SUSPENSION,
    SAVE_CHECKPOINT,
    SAVE_AUTOMATIC,
} SaveKind;

/* Writes the sandbox as it is now, live or suspended, to the draft's PART_SAVE, and leaves `ret` open on
 * that. For SAVE_SUSPENSION the guest is left frozen, even on failure. */
int sandbox_save(Sandbox *sandbox, SaveKind kind, const Folder *draft, Save *ret, Error *err);

/* The same for the disk of a sandbox that has failed. It commits its volumes too. Such a save can only be
 * booted. */
int sandbox_save_disk(Sandbox *sandbox, const Folder *draft, Save *ret, Error *err);

/* Opens the save of `checkpoint`, or if that is NULL the suspended state. Does not yield. */
int sandbox_open_save(const Sandbox *sandbox, const char *checkpoint, Save *ret, Error *err);

/* Fills the work draft with a snapshot that a VMM can restore: the save's own, or with `boot` the result of
 * booting its disk. If `save` is NULL, boots a copy of the sandbox's present disk. */
int sandbox_stage(Sandbox *sandbox, Save *save, bool boot, const Folder *draft, Error *err);

/* Adds the save's name and the cure to the cause in `err`, and returns ERR_INCOMPATIBLE. Does not yield. */
int save_cannot_be_restored(const Save *save, Error *err);

/* Gives the draft what a guest needs beside its snapshot: a link to the image, and a copy of the DNS names.
 */
int sandbox_share_parts(const Sandbox *sandbox, const Folder *draft, Error *err);

/* Measures the saves again, and makes the gateway's files, the audit log and the row as durable as they are.
 */
int sandbox_flush_state(Sandbox *sandbox, Error *err);
