/* Between a sandbox and its saves. For operations. */
#pragma once

#include "sandbox/capture.h"

typedef enum {
    SAVE_SUSPENSION,
    SAVE_CHECKPOINT,
    SAVE_AUTOMATIC,
} SaveKind;

/* Makes the draft's PART_SAVE of the sandbox as it is now, whether live or suspended. For a suspension the
 * guest is left frozen, on failure too. */
int sandbox_save(Sandbox *sandbox, SaveKind kind, const Folder *draft, Error *err);

/* That of `checkpoint`, or with none that of the suspension. */
int sandbox_open_save(const Sandbox *sandbox, const char *checkpoint, Save *ret, Error *err);

/* Gets its key from the vault, if it is encrypted. */
int save_unlock(Save *save, const char *tenant, Error *err);

/* Makes in the draft what a VMM can restore: from the save's memory, or with `boot` by booting its disk. With
 * no `save`, boots a copy of the disk that the sandbox has. */
int sandbox_stage(const Sandbox *sandbox, Save *save, bool boot, const Folder *draft, Error *err);

/* Adds to `err` that it cannot be restored, and what to do instead. */
int save_is_stale(const Save *save, Error *err);

/* Links the image and the bases, and copies the names: what a save needs beside it. */
int sandbox_share_parts(const Sandbox *sandbox, const Folder *draft, Error *err);

/* After a save has come or gone: counts them anew, and makes the sandbox's records as durable as they are. */
int sandbox_note_saves(Sandbox *sandbox, Error *err);
