/* `airlock serve --join`: making a home a node of a fleet. The uplink does the enrolment itself. The calls
 * block. */
#pragma once

#include "config/config.h"
#include "config/membership.h"
#include "launcher/options.h"

/* Writes or updates HOME_MEMBERSHIP as the options say. Returns 1 if the home was not a node before. A home
 * that has anything of users' is refused, since the fleet would not know of it. */
int join_prepare(const ServeOptions *options, const Config *config, Error *err);

/* For a first start that has failed. */
void join_undo(void);

/* Returns a read-only memfd with $AIRLOCK_JOIN_TOKEN, which it takes out of the environment. */
int join_take_token(Error *err);
