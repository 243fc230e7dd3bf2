/* Clients' leases on sandboxes; see service/sandboxes.h. Each is a row, which outlasts its replica for a
 * while, so that the client can take the lease again through another. */
#pragma once

#include "service/sandboxes.h"

/* For a row that admit_sandbox() in the schema has added. */
Lease *lease_new(Service *service, const char *sandbox, uint64_t id);

/* Makes `*held` the given lease, unless the connection holds another. Takes over `lease` if it succeeds.
 * Yields. */
int lease_hold(Lease *lease, Lease **held, Error *err);

/* Ends those of replicas that are gone. Yields. */
int leases_expire(Service *service, Error *err);
