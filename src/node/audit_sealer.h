/* The server's care of the audit logs: it appends its own records, seals everyone's, wakes those who follow
 * them, continues long logs in new segments, and deletes old ones.
 *
 * A log is opened for each record, and looked at only after it has grown. So a sandbox at rest costs nothing
 * here. */
#pragma once

#include "async/fiber.h"
#include "base/json.h"

typedef struct Node Node;
typedef struct Sandbox Sandbox;

/* Zero is a valid initial state. */
typedef struct {
    FiberGroup fibers;
    json_t *unsealed;    /* a set of ids */
    const char *sealing; /* the id whose turn it is */
    bool has_complained;
    uint64_t n_appends; /* counts the broadcasts of every `audit_grew` */
    Cond changed;
} AuditSealer;

/* Once the stored sandboxes have joined the fleet, and before any is admitted. Yields. */
int ledger_start(Node *node, Error *err);
void ledger_stop(Node *node);

/* Makes a new sandbox's log. */
int ledger_begin(const Sandbox *sandbox, Error *err);

/* Appends to its log, unless that is full. Consumes `fields`, and never yields. */
int sandbox_audit(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err);

/* The same for a change of state, which even a full log takes. */
void ledger_record_state(const Sandbox *sandbox, const char *state, const char *reason);

/* Returns the descriptor that its gateway is to append to. The second call follows once the gateway has it.
 */
int ledger_open_for_gateway(const Sandbox *sandbox, Error *err);
int ledger_gateway_has_log(const Sandbox *sandbox, Error *err);

/* These three yield. */

/* Seals all that a log holds. */
int audit_sealer_seal(Node *node, const char *tenant, const char *id, Error *err);

/* The same after the last record, and before the removal is stored. */
int ledger_close(const Sandbox *sandbox, Error *err);

/* Deletes the log of a removed sandbox that never ran, before its row is deleted. */
void ledger_discard(const Sandbox *sandbox);
