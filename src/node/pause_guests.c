#include "node/pause_guests.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/fd.h"

#define PAUSE_TIMEOUT (10 * SEC)

enum {
    MAX_PAUSES_AT_ONCE = 256
};

static bool may_be_running(const Sandbox *sandbox) {
    return !sandbox->is_frozen && !sandbox->vmm_is_lost && sandbox->machine.vm.process >= 0;
}

typedef struct {
    Sandbox *sandbox;
    int result;
} Pause;

static void pause_vmm(void *argument) {
    Pause *pause = argument;
    _sandbox_ Sandbox *sandbox = pause->sandbox;
    if (!may_be_running(sandbox))
        return;
    /* The owner may close its descriptors meanwhile. */
    const Vm *own = &sandbox->machine.vm;
    _close_ int process = fcntl(own->process, F_DUPFD_CLOEXEC, 0),
                sockets = fcntl(own->sockets, F_DUPFD_CLOEXEC, 0);
    const Vm vm = {own->size, process, sockets, PAUSE_TIMEOUT};
    sandbox->awaits_host = true;
    pause->result = sandbox->machine.driver->pause(&vm, NULL);
    cond_broadcast(&sandbox->changed);
}

bool node_pause_guests(Node *node) {
    _free_ Pause *running = NULL;
    bool has_all = true;
    size_t count = 0;
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link) {
        if (may_be_running(sandbox))
            APPEND(running, count)->sandbox = sandbox_ref(sandbox);
        has_all &= sandbox->is_adopted || sandbox->state == SANDBOX_STARTING;
    }

    _group_ FiberGroup pauses = {};
    for (size_t i = 0; i < count; i++) {
        fiber_group_wait_below(&pauses, MAX_PAUSES_AT_ONCE, NEVER);
        fiber_spawn(&pauses, pause_vmm, &running[i]);
    }
    has_all &= fiber_group_wait_below(&pauses, 1, NEVER) == 0;
    FOR_EACH_OF(pause, running, count)
        has_all &= pause->result == 0;
    return has_all;
}

void node_release_guests(Node *node) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (sandbox_is_live(sandbox) || sandbox->awaits_host)
            cond_broadcast(&sandbox->changed);
}
