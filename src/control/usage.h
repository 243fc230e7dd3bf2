/* What sandboxes use changes too often for the database, so it is asked of their nodes. */
#pragma once

#include "service/service.h"

/* Gives each row "usage" and "transfer", as in a description. For a sandbox that is on no node, or on one
 * that does not answer soon, they have only what the database knows. Yields. */
int usage_measure(Service *service, json_t *rows);
