/* Pausing all guests while the host's disk is full.
 *
 * A guest's disk is a sparse file, so a write to it can fail because the host has no room. The guest's kernel
 * would drop that write, and make its filesystem read-only. So one fiber watches the free space, more often
 * as it shrinks, and pauses every guest before it runs out. */
#pragma once

/* The body of that fiber. The argument is the Node. */
void disk_guard(void *node);
