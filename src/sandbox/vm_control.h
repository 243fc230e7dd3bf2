/* The steps that operations are made of: starting, freezing, thawing and stopping a sandbox's VMM, together
 * with its gateway and the channel to its guest. None changes the sandbox's state. They are only for the
 * owner and its operations, and all but sandbox_disconnect() yield. */
#pragma once

#include "sandbox/sandbox.h"

/* Gives the sandbox a clone of the snapshot's disk and links to its other files, and makes it the last
 * snapshot. With `is_durable`, the disk replaces any earlier one atomically, and survives a power cut. */
int sandbox_install_snapshot(const Sandbox *sandbox, const Files *snapshot, bool is_durable, Error *err);

/* Restores the sandbox's PART_DISK, PART_MEMORY and PART_STATE, and starts its gateway.
 * `saved_on` is the platform that the memory comes from, or NULL if the guest was booted on this one.
 * `manifest` is that of the sandbox's own save, if that is what it restores, and otherwise NULL.
 *
 * `identity_flags` go with the guest's next REQ_IDENTITY. With none, the guest is fresh, has no program that
 * needs the network yet, and runs at once. Otherwise it is left frozen. Returns ERR_INCOMPATIBLE if the VMM
 * refuses the snapshot. */
int sandbox_launch(Sandbox *sandbox, const json_t *saved_on, const json_t *manifest, uint64_t identity_flags,
                   Error *err);

/* For a sandbox that was taken from the pool: sets its disk limit, mounts its volumes, and gives its gateway
 * the policy. */
int sandbox_configure_spare(Sandbox *sandbox, Error *err);

/* Takes over the VMM that an earlier server launched, and treats it as frozen. -ESRCH if it has exited. */
int sandbox_attach(Sandbox *sandbox, Error *err);

/* Stops watching the VMM and the gateway, and leaves both running. */
void sandbox_detach(Sandbox *sandbox);

/* Gives the guest up to `timeout` to write its files to its disk. Returns 1 if it did, and 0 if not. */
int sandbox_flush_guest(Sandbox *sandbox, usec_t timeout, Error *err);

/* Whether the guest can be asked to write its files out. Does not yield. */
bool sandbox_may_flush(const Sandbox *sandbox);
bool host_has_room_to_flush(const Sandbox *sandbox);

/* Stops the guest's processors, after giving it up to `flush_time` to write its files to its disk. */
int sandbox_freeze(Sandbox *sandbox, usec_t flush_time, Error *err);

/* Lets the guest run again, even if the server is stopping. A VMM that refuses counts as lost. While the
 * host's disk is full, the guest stays frozen and gets `awaits_host` instead. */
int sandbox_thaw(Sandbox *sandbox, Error *err);

/* Ends the VMM and the gateway, and deletes the guest's memory and its last snapshot. */
int sandbox_halt(Sandbox *sandbox, Error *err);

/* Fails the requests that are open on a frozen guest, because the one that runs next never received them. */
void sandbox_disconnect(Sandbox *sandbox, const char *why);
