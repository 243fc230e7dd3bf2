/* Pausing every guest of a node at once, for as long as host_must_pause() holds.
 *
 * This calls the VMMs directly, since an owner may be busy for minutes, and a pause is harmless at any
 * moment. Each owner then records the pause, and lets its guest run again when it may; see
 * sandbox/timer_tasks.c. */
#pragma once

#include "node/registry.h"

/* Returns only when every VMM has answered, so that no pause can arrive after the resume that follows it.
 * Returns whether every guest is known to be paused. Yields. */
bool node_pause_guests(Node *node);

/* Tells the owners that a reason for the pause has gone. */
void node_release_guests(Node *node);
