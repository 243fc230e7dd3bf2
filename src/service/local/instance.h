/* What a Service holds when it runs over the local node. Private to this folder. */
#pragma once

#include "async/expiry_timer.h"
#include "node/node.h"

typedef struct Service Service;
typedef struct StagedBackup StagedBackup;

struct Service {
    Node node;
    FiberGroup tasks;
    struct Oversight *oversight;
    unsigned busy_tasks; /* the server is not idle while there are any */

    StagedBackup *backup;
    Lock backup_lock;
    ExpiryTimer backup_expiry;

    ExpiryTimer key_expiry;
    void (*key_expired)(void *context, const char *key_id);
    void *key_expired_context;
};
