/* Rewrites saves of version 1 (store/save_v1.h) as ordinary ones, so that they move to the store. A save that
 * is damaged is left as it is. Without a store these do nothing. Both yield. */
#pragma once

#include "sandbox/sandbox.h"

/* For the PART_SAVE and the checkpoints in the folder, which nothing else may change meanwhile. */
int old_saves_convert(const Config *config, const Folder *folder, const char *tenant, Transfer *transfer,
                      Error *err);

/* An operation: does that for the sandbox, and stores its image if any save needs it. */
int sandbox_move_to_store(Sandbox *sandbox, void *unused, Error *err);
