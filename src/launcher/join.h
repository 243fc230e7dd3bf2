/* `airlock serve --join`: making a home a node of a fleet. The uplink does the enrolment itself. The calls
 * block. */
#pragma once

#include "config/config.h"
#include "config/membership.h"
#include "launcher/options.h"

/* Writes or updates HOME_MEMBERSHIP as the options say. Returns 1 if the home was not a node before. A home
 * that has anything of users' is refused, since the fleet would not know of it. */
int join_prepare(const ServeOptions *options, const Config *config, int token, Error *err);

/* For a first start that has failed. */
void join_undo(void);

/* For a pod that has left its fleet: deletes all that it had of it, so that its next start can join again. */
void join_forget_fleet(void);

/* Returns a read-only memfd with the join token, which may be empty. That is $AIRLOCK_JOIN_TOKEN, which it
 * takes out of the environment.
 *
 * A pod's is made of two files in `service_account`: the account's `token`, and `ca`, the digest of the
 * fleet's CA. The first control server publishes that, so this waits for it, or until `signals` is readable.
 */
int join_take_token(const ServeOptions *options, int signals, Error *err);
