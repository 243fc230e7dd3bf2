#include "sandbox/vm_control.h"

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "crypto/primitives.h"
#include "node/node.h"
#include "vmm/platform.h"

#define RETRY_TIME (1 * SEC)
#define TIDY_INTERVAL (5 * SEC)
#define LAST_THAW_PATIENCE (5 * SEC)

/* The flags of REQ_IDENTITY that the guest has yet to hear. They are stored, for the next server. */
static uint64_t news_of(const Sandbox *sandbox) {
    return (uint64_t)json_integer_value(json_object_get(sandbox->spec.json, "news"));
}

static int give_identity(Sandbox *sandbox, Error *err) {
    Channel *channel = &sandbox->machine.channel;
    char seed[GUEST_SEED_SIZE];
    _buf_ Buf fields = {}, answer = {};
    TRY(channel_wait_established(channel, NEVER, err));
    random_fill(seed, sizeof(seed));
    field_put(&fields, TAG_SEED, (Str){seed, sizeof(seed)});
    field_put(&fields, TAG_NAME, str_from(sandbox->spec.is_builder ? GUEST_FIRST_NAME : sandbox_id(sandbox)));
    field_put(&fields, TAG_PATH, str_from(sandbox->spec.workdir));
    field_put_uint(&fields, TAG_FLAGS, news_of(sandbox));
    field_put_uint(&fields, TAG_TIME, clock_wall());
    TRY(channel_ask(channel, REQ_IDENTITY, buf_str(&fields), &answer, err));
    STR_COPY(sandbox->greeting.kernel, field_get(buf_str(&answer), TAG_TEXT));
    return 0;
}

/* This must be durable before the guest gets any request, or a crash could take back what it acknowledged. */
static int drop_resumed_save(const Sandbox *sandbox) {
    Error err;
    bool has_it = folder_has(&sandbox->folder, PART_RESUMED);
    while (has_it && (part_remove(&sandbox->folder, PART_RESUMED, &err) < 0 ||
                      folder_flush(&sandbox->folder, &err) < 0)) {
        log_line("sandbox %s cannot take requests yet: %s", sandbox_id(sandbox), err.message);
        TRY(fiber_sleep(RETRY_TIME));
    }
    return 0;
}

/* Nothing rests on a guest's doing as it is told, so one that refuses is not asked again. */
static void greet(void *argument) {
    Sandbox *sandbox = argument;
    Error err;
    int r;
    while ((r = give_identity(sandbox, &err)) == -ETIMEDOUT || r == -EAGAIN)
        if (fiber_sleep(RETRY_TIME) < 0)
            return;
    if (r != -ECANCELED && !sandbox->machine.channel.stopped) {
        if (r < 0)
            log_line("sandbox %s did not take its clock and its seed: %s", sandbox_id(sandbox), err.message);
        sandbox->greeting.is_answered = drop_resumed_save(sandbox) == 0;
    }
    cond_broadcast(&sandbox->changed);
    if (sandbox->greeting.is_answered && json_object_del(sandbox->spec.json, "news") == 0)
        sandbox_store_spec(sandbox, NULL);
}

static void open_channel(Sandbox *sandbox) {
    Machine *machine = &sandbox->machine;
    sandbox->is_frozen = false;
    sandbox->awaits_disk_space |=
        sandbox->node->disk_is_full; /* the guard passes over a guest that is frozen */
    channel_start(&machine->channel, machine->driver, &machine->vm);
    fiber_spawn(&sandbox->greeting.fiber, greet, sandbox);
}

static void close_channel(Sandbox *sandbox) {
    sandbox->is_frozen = true;
    fiber_group_stop(&sandbox->greeting.fiber);
    sandbox->greeting.is_answered = false;
    channel_sleep(&sandbox->machine.channel);
}

static void await_exit(void *argument) {
    Sandbox *sandbox = argument;
    Error why = {};
    if (fd_wait(sandbox->machine.vm.process, POLLIN, NEVER) < 0)
        return;
    machine_explain(&sandbox->machine, -EIO, &why);
    if (why.message[0] && !sandbox->node->stopping)
        sandbox_end(sandbox, &why);
}

static void watch_over(Sandbox *sandbox) {
    sandbox->next_ping = after(sandbox->node->config->watchdog / 4);
    fiber_spawn(&sandbox->watcher, await_exit, sandbox);
}

/* A sandbox that is started anew gets the VMM that new sandboxes get. */
static int note_platform(Sandbox *sandbox, Error *err) {
    SandboxSpec *spec = &sandbox->spec;
    json_auto_t *platform = NULL;
    TRY(platform_get(sandbox->node->driver, &platform, err));
    spec->driver = sandbox->machine.driver = sandbox->node->driver;
    json_object_update_new(spec->json,
                           json_pack("{ss, sO}", "vmm", spec->driver->name, "platform", platform));
    return sandbox_store_spec(sandbox, err);
}

static int start_vmm(Sandbox *sandbox, int state, Error *err) {
    _files_ Files own = FILES_CLOSED;
    _close_ int changes = TRY(part_new(&sandbox->folder, PART_CHANGES, err));
    _close_ int capture = TRY(part_new(&sandbox->folder, PART_CAPTURE, err));
    TRY(files_open(&sandbox->folder, &own, err));
    const int files[VM_FILE_COUNT] = {
        [VM_IMAGE] = own.of[PART_IMAGE],
        [VM_DISK] = own.of[PART_DISK],
        [VM_MEMORY] = own.of[PART_MEMORY],
        [VM_STATE] = state,
        [VM_CHANGES] = changes,
        [VM_CAPTURE] = capture,
    };
    sandbox->has_jail = sandbox->is_frozen = true;
    return machine_launch(&sandbox->machine, false, files, err);
}

/* The gateway starts while the VMM does. Until it has its policy, there is nothing for the guest to reach. */
int sandbox_launch(Sandbox *sandbox, int state, uint64_t news, Error *err) {
    Machine *machine = &sandbox->machine;
    bool run_at_once = news == 0;
    if (news)
        json_object_set_new(sandbox->spec.json, "news", json_integer((json_int_t)(news | news_of(sandbox))));
    TRY(note_platform(sandbox, err));
    TRY(start_vmm(sandbox, state, err));
    egress_start(sandbox);

    int r = machine->driver->restore(&machine->vm, state, run_at_once, err);
    if (r == -ECANCELED || r == -ETIMEDOUT)
        return r;
    if (r < 0) {
        machine_explain(machine, r, err);
        return ERR_INCOMPATIBLE;
    }
    /* A guest that has run before may bring a limit with it. */
    if (sandbox->spec.disk_rate || !run_at_once)
        TRY(machine->driver->limit_disk(&machine->vm, sandbox->spec.disk_rate, err));
    watch_over(sandbox);
    if (run_at_once)
        open_channel(sandbox);
    TRY(egress_await(&sandbox->egress, err));
    return fd_wait(machine->vm.process, POLLIN, 0) == 0 ? machine_explain(machine, -EIO, err) : 0;
}

int sandbox_bind(Sandbox *sandbox, Error *err) {
    Machine *machine = &sandbox->machine;
    egress_stop(&sandbox->egress);
    egress_start(sandbox);
    if (sandbox->spec.disk_rate)
        TRY(machine->driver->limit_disk(&machine->vm, sandbox->spec.disk_rate, err));
    return egress_await(&sandbox->egress, err);
}

/* Only the launcher's word that the VMM has gone counts; any other trouble will pass. */
int sandbox_take_over(Sandbox *sandbox, Error *err) {
    for (int r; (r = machine_adopt(&sandbox->machine, err)) < 0;)
        TRY(r == -ESRCH ? r : fiber_sleep(RETRY_TIME));
    sandbox->is_frozen = true;
    channel_limit_handshake(&sandbox->machine.channel);
    egress_start(sandbox);
    watch_over(sandbox);
    return 0;
}

int sandbox_freeze(Sandbox *sandbox, usec_t flush_time, Error *err) {
    Machine *machine = &sandbox->machine;
    /* On a full disk, what the guest wrote out would be lost. */
    uint64_t room = 0;
    if (!sandbox->is_frozen && !sandbox->awaits_disk_space && flush_time > 0 &&
        free_space(HOME_STATE, &room) == 0 && room >= DISK_RESERVE) {
        _buf_ Buf fields = {};
        field_put(&fields, TAG_USER, STR("root"));
        if (channel_ask_within(&machine->channel, REQ_SYNC, buf_str(&fields), flush_time, NULL, err) ==
            -ECANCELED)
            return -ECANCELED;
    }
    close_channel(sandbox);
    sandbox->frozen_at = clock_now();
    return machine->driver->pause(&machine->vm, err);
}

/* For a server that is stopping: the guest should not have to wait for the next one. */
static int thaw_in_haste(void *argument) {
    const Machine *machine = argument;
    Vm vm = machine->vm;
    vm.timeout = LAST_THAW_PATIENCE;
    return machine->driver->resume(&vm, NULL);
}

int sandbox_thaw(Sandbox *sandbox, Error *err) {
    Machine *machine = &sandbox->machine;
    Error why;
    if (!sandbox->is_frozen)
        return 0;
    if (sandbox->node->disk_is_full && !sandbox->remove_requested && !sandbox->ended) {
        sandbox->awaits_disk_space = true;
        return 0;
    }
    int r = sandbox->remove_requested ? -ECANCELED
            : sandbox->ended          ? 0
                                      : machine->driver->resume(&machine->vm, &why);
    if (r < 0 && (sandbox->remove_requested || sandbox->node->stopping)) {
        if (!sandbox->remove_requested)
            fiber_shielded(thaw_in_haste, machine);
        return -ECANCELED;
    }
    if (r < 0) {
        machine_explain(machine, r, &why);
        sandbox_end(sandbox, &why);
    }
    if (sandbox->ended)
        return sandbox_has_failed(sandbox, err);
    open_channel(sandbox);
    return 0;
}

void sandbox_disconnect(Sandbox *sandbox, const char *why) {
    if (!sandbox->node->stopping)
        channel_reset(&sandbox->machine.channel, why);
}

void sandbox_let_go(Sandbox *sandbox) {
    fiber_group_stop(&sandbox->watcher);
    fiber_group_stop(&sandbox->greeting.fiber);
    egress_stop(&sandbox->egress);
}

int sandbox_halt(Sandbox *sandbox, Error *err) {
    static const Part of_memory[] = {PART_MEMORY, PART_CHANGES, PART_CAPTURE, PART_FULL_COPY};
    sandbox_let_go(sandbox);
    close_channel(sandbox);
    sandbox->ended = sandbox->awaits_disk_space = false;
    sandbox->next_tidy = after(TIDY_INTERVAL);
    machine_release(&sandbox->machine);
    TRY(sandbox->has_jail ? jail_dismantle(sandbox_id(sandbox), err) : 0);
    sandbox->has_jail = false;
    cond_broadcast(&sandbox->egress.changed);
    FOR_EACH(part, of_memory)
        TRY(part_remove(&sandbox->folder, *part, err));
    return 0;
}

usec_t watchdog_due(const Sandbox *sandbox) {
    return sandbox_is_live(sandbox) ? sandbox->next_ping : NEVER;
}

int watchdog_ping(Sandbox *sandbox, void *unused, Error *err) {
    const VmmDriver *driver = sandbox->machine.driver;
    Vm vm = sandbox->machine.vm;
    vm.timeout = sandbox->node->config->watchdog;
    int r = driver->ping(&vm, NULL);
    sandbox->awaits_disk_space |= r == -ENOSPC && sandbox->state == SANDBOX_RUNNING;
    if (r == -ETIMEDOUT) {
        error_format(err, "%s has hung: it did not answer for %d seconds", driver->name,
                     (int)(vm.timeout / SEC));
        sandbox_end(sandbox, err);
    }
    sandbox->next_ping = after(vm.timeout / 4);
    return 0;
}
