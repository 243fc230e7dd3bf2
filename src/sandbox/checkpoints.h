/* Checkpoints are saves that a sandbox keeps while it runs on. These operations, for sandbox_perform(), take
 * them, remove them and go back to one. All of them yield. */
#pragma once

#include "sandbox/sandbox.h"

/* `ret` is a json_t **, which gets the checkpoint's description, or NULL. */
int sandbox_checkpoint(Sandbox *sandbox, void *ret, Error *err);

/* Takes one, and then removes the oldest automatic ones beyond the spec's `checkpoint_keep`. */
int sandbox_checkpoint_automatically(Sandbox *sandbox, void *unused, Error *err);

int sandbox_remove_checkpoint(Sandbox *sandbox, void *id, Error *err);

typedef struct {
    const char *checkpoint; /* NULL for the latest */
    bool boot;              /* its disk, instead of restoring its memory */
} Rollback;

/* Changes nothing unless the checkpoint is intact. Only the guest goes back: its volumes, the policy, the
 * spent budget and the audit log stay as they are. */
int sandbox_roll_back(Sandbox *sandbox, void *rollback, Error *err);
