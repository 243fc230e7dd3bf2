/* A template's start and ready commands, in a guest that has just been booted and has no network yet. */
#pragma once

#include "base/json.h"
#include "guest_client/call.h"

/* Returns once "ready" has succeeded, with "start" left running. A failure quotes the end of their output. */
int service_bring_up(Channel *channel, const json_t *settings, Error *err);
