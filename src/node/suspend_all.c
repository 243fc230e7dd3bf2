#include "node/suspend_all.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "node/node.h"
#include "sandbox/lifecycle.h"

#define REASON "the host was shut down"

typedef struct {
    Sandbox **sandboxes;
    size_t count, next, failures;
} Backlog;

static int suspend_if_live(Sandbox *sandbox, void *unused, Error *err) {
    return sandbox_is_live(sandbox) ? sandbox_suspend_because(sandbox, REASON, err) : 0;
}

static void suspend_from_backlog(void *argument) {
    Backlog *backlog = argument;
    while (backlog->next < backlog->count) {
        _sandbox_ Sandbox *sandbox = backlog->sandboxes[backlog->next++];
        Error err;
        if (sandbox_perform(sandbox, suspend_if_live, NULL, &err) < 0 && !sandbox->remove_requested) {
            log_line("cannot suspend sandbox %s: %s", sandbox_id(sandbox), err.message);
            backlog->failures++;
        }
    }
}

int node_suspend_all(Node *node, Error *err) {
    Backlog backlog = {};
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (sandbox->has_jail && !sandbox->is_unreadable && spec_outlasts_client(&sandbox->spec))
            *APPEND(backlog.sandboxes, backlog.count) = sandbox_ref(sandbox);

    /* More than there are processors, since a guest may take its time to write its files out. */
    FiberGroup workers = {};
    for (long i = 0; i < 4 * sysconf(_SC_NPROCESSORS_ONLN); i++)
        fiber_spawn(&workers, suspend_from_backlog, &backlog);
    fiber_group_wait_below(&workers, 1, NEVER);
    free(backlog.sandboxes);
    return backlog.failures > 0
               ? fail(err, -EIO, "%zu of the sandboxes could not be suspended", backlog.failures)
               : 0;
}
