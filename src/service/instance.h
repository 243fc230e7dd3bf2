/* What a Service holds when it runs over the local node. Private to this folder. */
#pragma once

#include "async/expiry_timer.h"
#include "node/node.h"

struct Service {
    Node node;
    FiberGroup tasks;

    ExpiryTimer key_expiry;
    void (*key_expired)(void *context, const char *key_id);
    void *key_expired_context;
};
