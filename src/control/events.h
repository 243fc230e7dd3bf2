/* The fleet's events. A transaction adds them to new_events. Any replica then numbers them, and every replica
 * copies them into its ring. So a cursor from one replica holds on every other.
 *
 * An event with "internal" is for the replicas alone. */
#pragma once

#include "service/service.h"

/* Starts the fibers that number and copy them. */
void events_start(Service *service);

/* Fills the ring for the first time. Yields. */
int events_load(Service *service, Error *err);

/* Call it after a statement that may have added one. */
void events_publish_soon(Service *service);

/* Waits for an event about the sandbox after `*cursor`, or for a gap that may hide one. Yields. */
int events_await_sandbox(Service *service, const char *id, uint64_t *cursor, usec_t deadline);
