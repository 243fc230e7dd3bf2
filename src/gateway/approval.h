/* Holds a request or a connection that matches an `ask` rule until a person approves or denies it. */
#pragma once

#include "gateway/flow.h"
#include "http/stream.h"

enum {
    APPROVAL_MAX_BODY = 64 * KIB
};

/* Sends `description`, which it consumes, to the server, and adds the approval's id to `record`. Fails
 * with -EACCES unless the answer is yes. Withdraws the request if `guest` hangs up or, when that is NULL,
 * if the flow's connection closes. Yields. */
int approval_ask(Flow *flow, HttpStream *guest, json_t *description, json_t *record, Error *err);
