/* The server's writes to one sandbox's audit log, which the gateway appends to as well.
 *
 * The log is opened for each record, so a sandbox at rest holds no descriptor. A long log continues in a new
 * segment, but only while the tenant and the host have room: that is what keeps a guest from filling the
 * disk with records. node/audit_sealer.h seals what has been written. Nothing here yields. */
#pragma once

#include "sandbox/sandbox.h"

/* Creates the log of a new sandbox. */
int sandbox_audit_begin(const Sandbox *sandbox, Error *err);

/* Appends a record, unless the log is full. Consumes `fields`. */
int sandbox_audit(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err);

/* Records the present state, which even a full log accepts. `reason` may be NULL. */
void sandbox_audit_state(const Sandbox *sandbox, const char *reason);

/* Whether the newest segment is full, and there is room for another. */
bool sandbox_audit_needs_segment(const Sandbox *sandbox);

/* Returns the descriptor that the gateway is to append to, which may be that of the next segment. */
int sandbox_audit_open_for_gateway(const Sandbox *sandbox, Error *err);

/* Makes the next segment, if there is one, the newest. Call it once no gateway writes to the older one. */
int sandbox_audit_advance(const Sandbox *sandbox, Error *err);
