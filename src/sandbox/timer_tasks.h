/* The idle policy, as a chore; see owner.h. A sandbox is idle while no request is open on it, no command runs
 * in it, and its gateway has no connection. Nothing is polled: the guest and the gateway are asked only when
 * the time is up, and say how long they have been quiet. */
#pragma once

#include "sandbox/sandbox.h"

usec_t idle_due(const Sandbox *sandbox);
int idle_step(Sandbox *sandbox, void *unused, Error *err);
