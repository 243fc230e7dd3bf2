#include "sandbox/run.h"

#include "base/crypto.h"
#include "base/fd.h"
#include "sandbox/egress.h"
#include "sandbox/fleet.h"
#include "sandbox/warm.h"
#include "store/sandboxes.h"

#define FIRST_WORD_TIMEOUT (3 * MINUTE)
#define ADOPT_RETRY (1 * SEC)

static int give_identity(Channel *channel, Error *err) {
    char seed[GUEST_SEED_SIZE];
    _buf_ Buf fields = {};
    TRY(channel_wait_established(channel, after(FIRST_WORD_TIMEOUT), err));
    random_fill(seed, sizeof(seed));
    field_put(&fields, TAG_SEED, (Str){seed, sizeof(seed)});
    field_put_uint(&fields, TAG_TIME, clock_wall());
    return channel_ask(channel, REQ_IDENTITY, buf_str(&fields), NULL, err);
}

/* The gateway starts while the VMM does. Until it has its policy, there is nothing for the guest to reach. */
static int restore(Sandbox *sandbox, Egress *egress, Error *err) {
    Machine *machine = &sandbox->machine;
    _template_ Template template = TEMPLATE_CLOSED;
    _snapshot_ Snapshot snapshot = SNAPSHOT_CLOSED;
    SnapshotKey key;
    TRY(template_open(sandbox->spec.template, &template, err));
    TRY(warm_snapshot(machine->driver, &template, machine->vm.size, &key, &snapshot, err));

    _close_ int disk = TRY(store_create_disk(machine->id, snapshot.disk, err));
    const int files[] = {[VM_IMAGE] = template.image,
                         [VM_DISK] = disk,
                         [VM_MEMORY] = snapshot.memory,
                         [VM_STATE] = snapshot.state};
    TRY(machine_launch(machine, false, files, err));
    egress_start(egress);

    int r = machine->driver->restore(&machine->vm, snapshot.state, err);
    if (r < 0 && r != -ECANCELED)
        snapshot_discard(&key, &snapshot); /* in case it is damaged; the next sandbox builds it anew */
    TRY(r);
    if (sandbox->spec.disk_rate)
        TRY(machine->driver->limit_disk(&machine->vm, sandbox->spec.disk_rate, err));
    channel_start(&machine->channel, machine->driver, &machine->vm);
    TRY(give_identity(&machine->channel, err));
    return egress_await(egress, err);
}

/* Only the launcher's word that the VMM has gone fails a sandbox; any other trouble will pass. */
static int adopt(Sandbox *sandbox, Egress *egress, Error *err) {
    Machine *machine = &sandbox->machine;
    for (int r; (r = machine_adopt(machine, err)) < 0;)
        TRY(r == -ESRCH ? r : fiber_sleep(ADOPT_RETRY));
    egress_start(egress);
    channel_start(&machine->channel, machine->driver, &machine->vm);
    return 0;
}

/* Returns when the VMM has exited, or has left a question unanswered for too long. */
static int watch_over(Machine *machine, usec_t patience, Error *err) {
    Vm vm = machine->vm;
    vm.patience = patience;
    for (;;) {
        int r = fd_wait(vm.process, POLLIN, after(patience / 4));
        if (r != -ETIMEDOUT)
            return r ?: -EIO;
        if (machine->driver->ping(&vm, NULL) == -ETIMEDOUT)
            return fail(err, -EIO, "%s has hung: it did not answer for %d seconds", machine->driver->name,
                        (int)(patience / SEC));
    }
}

int sandbox_run(Sandbox *sandbox, Error *err) {
    _cleanup_(egress_stop) Egress egress = {.sandbox = sandbox};
    int r =
        sandbox->state == SANDBOX_STARTING ? restore(sandbox, &egress, err) : adopt(sandbox, &egress, err);
    if (r >= 0) {
        sandbox->is_ready = true;
        cond_broadcast(&sandbox->changed);
        r = watch_over(&sandbox->machine, sandbox->fleet->config->watchdog, err);
    }
    return r == -ECANCELED ? r : machine_explain(&sandbox->machine, r, err);
}
