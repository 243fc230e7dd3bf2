/* A sandbox's VMM, from its launch to its end. All of this is for operations; see owner.h. */
#pragma once

#include "sandbox/sandbox.h"

/* Restores the sandbox's PART_DISK and PART_MEMORY with `state`, and starts its gateway. `news` has the flags
 * for its REQ_IDENTITY. A guest with none has no program that could miss the gateway, and runs at once; any
 * other is left frozen. ERR_INCOMPATIBLE if the VMM refuses it. */
int sandbox_launch(Sandbox *sandbox, int state, uint64_t news, Error *err);

/* Gives one that was a spare its limits, and its gateway the policy. */
int sandbox_bind(Sandbox *sandbox, Error *err);

/* Takes over the VMM that an earlier server launched, as if it were frozen. -ESRCH if it has gone. */
int sandbox_take_over(Sandbox *sandbox, Error *err);

/* Stops the guest's processors, after giving it up to `flush_time` to write its files out. */
int sandbox_freeze(Sandbox *sandbox, usec_t flush_time, Error *err);

/* Lets it run on, even if the server is stopping. A VMM that will not do that ends the sandbox. While the
 * host's disk is full it stays frozen, and awaits room. */
int sandbox_thaw(Sandbox *sandbox, Error *err);

/* Ends the VMM and the gateway, and removes the files of the guest's memory. */
int sandbox_halt(Sandbox *sandbox, Error *err);

/* While it is frozen: ends the requests that are under way, as the guest that runs next knows nothing of
 * them. */
void sandbox_disconnect(Sandbox *sandbox, const char *why);

/* Leaves both running. */
void sandbox_let_go(Sandbox *sandbox);

/* A chore: ends the sandbox if its VMM leaves a question unanswered for too long. */
usec_t watchdog_due(const Sandbox *sandbox);
int watchdog_ping(Sandbox *sandbox, void *unused, Error *err);
