/* A call about one sandbox, to whichever node has it. A sandbox that is on no node is placed on one first,
 * and one that moves meanwhile is followed. Every call yields. */
#pragma once

#include "control/node_call.h"
#include "control/placement.h"
#include "control/rows.h"

/* `*row` is replaced whenever it turns out to be stale. A lost sandbox is refused. */
int sandbox_call(json_t **row, NodeCall *call, Error *err);

/* The same, after finding the sandbox for the call's caller. */
int sandbox_find_and_call(Role roles, const char *id, NodeCall *call, Error *err);

/* Only if it is on a node that answers: returns 1 if it was, and 0 if not. */
int sandbox_call_if_placed(const json_t *row, NodeCall *call, Error *err);

/* Returns once it has left the state "starting", and fails if it could not start. */
int sandbox_await_started(const Caller *caller, json_t **row, Error *err);

/* Removes it, wherever it is. `reason` may be NULL. */
int sandbox_remove_anywhere(const Caller *caller, json_t **row, const char *reason, Error *err);

/* What the sandbox needs of a node. It borrows from the row. */
Demand row_demand(const json_t *row);

/* The description in the reply, with its "node". Does nothing if `ret` is NULL. Returns 0. */
int node_call_describe(const NodeCall *call, json_t **ret);
