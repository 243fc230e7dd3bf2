/* Replacing the effective policy of a sandbox. Any fiber may do so, whatever the owner is busy with. */
#pragma once

#include "sandbox/sandbox.h"

/* A compare-and-set. Returns 0, and changes nothing, if the sandbox's policy is no longer `previous`.
 * Otherwise returns 1 once `policy` is stored, audited and in force, and the connections that it forbids have
 * been cut. The caller holds a reference to each. `by` names who asked. Yields. */
int sandbox_set_policy(Sandbox *sandbox, EffectivePolicy *previous, EffectivePolicy *policy, const char *by,
                       Error *err);

/* Records in the audit log how the present policy differs from `previous`. That and `by` are NULL for a new
 * sandbox. */
void sandbox_audit_policy(const Sandbox *sandbox, const EffectivePolicy *previous, const char *by);
