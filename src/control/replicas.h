/* The control servers, as they know each other: each has a row that it keeps fresh. Every call that takes an
 * Error yields. */
#pragma once

#include "protocol/peer.h"
#include "service/service.h"

/* A replica that has not been seen for so long is taken to be gone. */
#define REPLICA_TIMEOUT (10 * SEC)

/* Adds this one, in place of any that had its address. */
int replicas_join(Service *service, Error *err);

/* Keeps its row and its copy of the nodes fresh. */
void replicas_start_heartbeat(Service *service);

/* The row stays, since the leases of its clients last a while longer. Yields. */
void replicas_leave(Service *service);

/* Returns once every other replica has closed the connections of that key. */
int replicas_end_key(Service *service, const char *id, Error *err);

/* Takes over another replica's connection, and returns when it has ended. Yields. */
void replicas_serve(Service *service, Conn *conn);
