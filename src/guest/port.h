#pragma once

#include "guest/worker.h"

/* Connects to one of the guest's own TCP ports, whichever of its addresses that is bound to. */
extern const Helper connect_helper;
