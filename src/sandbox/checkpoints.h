/* Checkpoints: taking them, by request or on a timer, and going back to one. */
#pragma once

#include "sandbox/owner.h"

/* Operations. That of `checkpoint` is a json_t **, for its description. */
int sandbox_checkpoint(Sandbox *sandbox, void *ret, Error *err);
int sandbox_remove_checkpoint(Sandbox *sandbox, void *id, Error *err);

typedef struct {
    const char *checkpoint; /* NULL for the latest */
    bool boot;
} Rollback;

/* Changes nothing unless the checkpoint is whole. Policy, budget and log are not the guest's, and stay as
 * they are. */
int sandbox_roll_back(Sandbox *sandbox, void *rollback, Error *err);

/* A chore. */
usec_t rolling_checkpoint_due(const Sandbox *sandbox);
int rolling_checkpoint(Sandbox *sandbox, void *unused, Error *err);
