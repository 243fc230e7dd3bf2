/* Forks. The parent is read out once, however many children there are, and they all map the one memory file.
 */
#pragma once

#include "sandbox/sandbox.h"

enum {
    MAX_FORKS = 256
};

int fork_check_count(json_int_t count, Error *err);

/* From `checkpoint`, or with none from the present. Returns once all are running, with their descriptions; if
 * any fails, none is left. `ceiling` is the policy of the agent who asks, or NULL. */
int sandbox_fork(Sandbox *parent, const json_t *ceiling, const char *checkpoint, size_t count, json_t **ret,
                 Error *err);
