/* Holding a request or a connection until someone approves it. */
#pragma once

#include "gateway/flow.h"
#include "http/stream.h"

enum {
    APPROVAL_MAX_BODY = 64 * KIB
};

/* Consumes `description`, and puts the approval's id in `record`. -EACCES for any answer but yes. It gives up
 * when `guest` hangs up, or with NULL the flow's connection. */
int approval_ask(Flow *flow, HttpStream *guest, json_t *description, json_t *record, Error *err);
