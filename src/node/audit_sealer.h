/* The background work on all of a node's audit logs: sealing new records into each log's hash chain, waking
 * the clients that follow a log, starting new segments, and deleting logs that are past their retention.
 *
 * Gateways append to the logs themselves, so the sealer learns from inotify which ones have grown, and looks
 * only at those. A sandbox at rest costs nothing here. */
#pragma once

#include "node/registry.h"

/* Call the first once the stored sandboxes are listed, and before any is admitted. Both yield. */
int audit_sealer_start(Node *node, Error *err);
void audit_sealer_stop(Node *node);

/* Has the sandbox's log sealed soon. */
void audit_sealer_queue(const Sandbox *sandbox);

/* Seals all that a log holds. Yields. */
int audit_sealer_seal(Node *node, const char *tenant, const char *id, Error *err);

/* The same, after a sandbox's last record and before its removal is stored. */
int audit_sealer_finish(const Sandbox *sandbox, Error *err);

/* Deletes the log of a removed sandbox that never ran, before its row is deleted. Yields. */
void audit_sealer_discard(const Sandbox *sandbox);
