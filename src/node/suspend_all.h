/* Suspending a whole node, for a host that is shutting down. */
#pragma once

#include "node/registry.h"

/* Suspends each sandbox that is in memory. Yields. */
int node_suspend_all(Node *node, Error *err);
