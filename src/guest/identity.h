/* The requests that set up a guest after a boot or a restore, and that flush its disk before a stop. */
#pragma once

#include "guest/worker.h"

extern const Handler trust_handler, identity_handler;
extern const Worker sync_worker;
