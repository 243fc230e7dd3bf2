#include "node/scheduler.h"

#include "sandbox/owner.h"

enum {
    MAX_OVERDUE_AT_ONCE = 32
};

static void unlist(Sandbox *sandbox) {
    sandbox->is_unlisted = true;
    cond_broadcast(&sandbox->audit_grew);
    cond_broadcast(&sandbox->changed);
    node_drop(sandbox->node, sandbox);
}

static void run_owner(void *sandbox) {
    usec_t due;
    if (sandbox_own(sandbox, &due))
        scheduler_start_at(sandbox, due);
    else
        unlist(sandbox);
}

void scheduler_start(Sandbox *sandbox) {
    fiber_spawn(&sandbox->node->owners, run_owner, sandbox);
}

static void end_dormancy(Sandbox *sandbox) {
    sandbox->node->n_dormant--;
    timer_free(TAKE(sandbox->dormant_timer));
    if (sandbox->is_overdue)
        TAILQ_REMOVE(&sandbox->node->overdue, sandbox, overdue_link);
    sandbox->is_overdue = false;
}

void scheduler_wake(Sandbox *sandbox) {
    end_dormancy(sandbox);
    scheduler_start(sandbox);
}

void scheduler_dismiss(Sandbox *sandbox) {
    end_dormancy(sandbox);
    unlist(sandbox);
}

/* Takes the next from the queue only when the owner of the last has exited, or is known to be staying. */
static void serve_overdue(void *argument) {
    Node *node = argument;
    while (!TAILQ_EMPTY(&node->overdue)) {
        _sandbox_ Sandbox *sandbox = sandbox_ref(TAILQ_FIRST(&node->overdue));
        scheduler_wake(sandbox);
        while (!sandbox->dormant_timer && !sandbox->is_unlisted && !sandbox->failed_removals &&
               !(sandbox->is_adopted && sandbox_is_live(sandbox)))
            cond_wait_shielded(&sandbox->changed);
    }
}

static void on_timer(void *argument) {
    Sandbox *sandbox = argument;
    Node *node = sandbox->node;
    sandbox->is_overdue = true;
    TAILQ_INSERT_TAIL(&node->overdue, sandbox, overdue_link);
    if (node->overdue_workers.count < MAX_OVERDUE_AT_ONCE)
        fiber_spawn(&node->overdue_workers, serve_overdue, node);
}

void scheduler_start_at(Sandbox *sandbox, usec_t deadline) {
    sandbox->dormant_timer = timer_new(deadline, on_timer, sandbox);
    sandbox->node->n_dormant++;
    cond_broadcast(&sandbox->changed);
    cond_broadcast(&sandbox->node->changed);
}
