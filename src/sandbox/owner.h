/* The one fiber that owns a sandbox.
 *
 * Only the owner changes a sandbox's state. Other fibers queue operations with sandbox_perform(), and the
 * owner runs them one at a time, together with the timer tasks that fall due. A removal, or the server's
 * shutdown, cancels the one that is under way.
 *
 * So an operation may be cut short at any moment, as it may be by a crash. Each therefore prepares its files
 * in a draft folder, and takes effect with one rename. The next server's adoption cleans up whatever is left
 * before or after that. */
#pragma once

#include "sandbox/sandbox.h"

/* Starts or adopts the sandbox if that has not been done, and then owns it.
 *
 * Returns true when it is out of memory and nothing is due before `*ret_due`: it needs no owner until then,
 * or until someone has work for it. Returns false when it has been removed, or the server is stopping.
 * Yields, except between its last look at the sandbox and returning true. */
bool sandbox_own(Sandbox *sandbox, usec_t *ret_due);
