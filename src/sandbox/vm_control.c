#include "sandbox/vm_control.h"

#include "base/fd.h"
#include "base/log.h"
#include "guest_client/system.h"
#include "sandbox/gateway_link.h"
#include "sandbox/images.h"
#include "sandbox/spans.h"
#include "sandbox/volumes.h"
#include "store/collector.h"
#include "store/failure_point.h"
#include "store/old_saves.h"
#include "store/sandboxes.h"
#include "store/snapshot_cache.h"
#include "store/space.h"
#include "vmm/platform.h"

#define RETRY_TIME (1 * SEC)
#define CLEANUP_INTERVAL (5 * SEC)
#define LAST_THAW_TIMEOUT (5 * SEC)

static int send_identity(Sandbox *sandbox, Error *err) {
    Channel *channel = &sandbox->machine.channel;
    TRY(channel_wait_established(channel, NEVER, err));
    const SandboxSpec *spec = &sandbox->spec;
    const GuestIdentity identity = {spec->is_builder ? GUEST_FIRST_NAME : sandbox_id(sandbox), spec->workdir,
                                    spec->identity_flags};
    return guest_set_identity(channel, &identity, sandbox->identity.kernel, sizeof(sandbox->identity.kernel),
                              err);
}

/* The deletion must be durable before the guest gets any request. Otherwise a crash could bring the save
 * back, and undo writes that the guest had acknowledged. */
static int drop_resumed_save(const Sandbox *sandbox) {
    Error err;
    bool has_it = folder_has(&sandbox->folder, PART_RESUMED);
    while (has_it && (part_remove(&sandbox->folder, PART_RESUMED, &err) < 0 ||
                      folder_flush(&sandbox->folder, &err) < 0)) {
        log_line("sandbox %s cannot take requests yet: %s", sandbox_id(sandbox), err.message);
        TRY(fiber_sleep(RETRY_TIME));
    }
    if (has_it) {
        old_saves_drop_bases(&sandbox->folder);
        snapshot_cache_remove(sandbox_id(sandbox));
        collector_request();
    }
    return 0;
}

/* The host's security does not depend on the guest obeying, so one that refuses is not asked again. */
static void update_identity(void *argument) {
    Sandbox *sandbox = argument;
    Error err;
    int r;
    usec_t start = clock_now();
    while ((r = send_identity(sandbox, &err)) == -ETIMEDOUT || r == -EAGAIN)
        if (fiber_sleep(RETRY_TIME) < 0)
            return;
    span_end(SPAN_GUEST, start);
    if (r != -ECANCELED && !sandbox->machine.channel.stopped) {
        if (r < 0)
            log_line("cannot set the clock and the random seed of sandbox %s: %s", sandbox_id(sandbox),
                     err.message);
        FAILURE_POINT("launch.guest_answered");
        sandbox->identity.is_done = drop_resumed_save(sandbox) == 0 && volumes_mount(sandbox) != -ECANCELED;
    }
    cond_broadcast(&sandbox->changed);
    if (sandbox->identity.is_done && sandbox->spec.identity_flags) {
        sandbox->spec.identity_flags = 0;
        sandbox_store_spec(sandbox, NULL);
    }
}

static void open_channel(Sandbox *sandbox) {
    Machine *machine = &sandbox->machine;
    sandbox->is_frozen = false;
    sandbox->awaits_host |= host_must_pause(sandbox); /* node_pause_guests() skips frozen guests */
    channel_start(&machine->channel, machine->driver, &machine->vm);
    fiber_spawn(&sandbox->identity.fiber, update_identity, sandbox);
}

static void close_channel(Sandbox *sandbox) {
    sandbox->is_frozen = true;
    fiber_group_stop(&sandbox->identity.fiber);
    sandbox->identity.is_done = false;
    channel_sleep(&sandbox->machine.channel);
}

static void await_exit(void *argument) {
    Sandbox *sandbox = argument;
    Error why = {};
    if (fd_wait(sandbox->machine.vm.process, POLLIN, NEVER) < 0)
        return;
    machine_explain(&sandbox->machine, -EIO, &why);
    if (why.message[0] && !server_is_stopping(sandbox))
        sandbox_report_vmm_lost(sandbox, &why);
}

static void start_watching(Sandbox *sandbox) {
    sandbox->next_ping = after(sandbox->host->config->watchdog / 4);
    fiber_spawn(&sandbox->watcher, await_exit, sandbox);
}

/* A new VMM is always of the kind that new sandboxes get, whichever the sandbox had before. */
static int store_platform(Sandbox *sandbox, const json_t *saved_on, Error *err) {
    SandboxSpec *spec = &sandbox->spec;
    json_auto_t *platform = NULL;
    TRY(platform_get_restored(sandbox->host->driver, saved_on, &platform, err));
    spec->driver = sandbox->machine.driver = sandbox->host->driver;
    json_decref(spec->platform);
    spec->platform = TAKE(platform);
    return sandbox_store_spec(sandbox, err);
}

static int replace_disk(const Sandbox *sandbox, const Folder *work, Layers disk, Error *err) {
    _draft_ Folder draft = {};
    TRY(work_draft_new(&draft, err));
    TRY(part_copy(&draft, PART_DISK, disk, err));
    TRY(part_flush(&draft, PART_DISK, err));
    TRY(part_move(&draft, work, PART_DISK, err));
    TRY(folder_flush(work, err));

    /* The disk of a guest that release 0.1.0 started. */
    if (!folder_has(&sandbox->folder, PART_DISK))
        return 0;
    return part_remove(&sandbox->folder, PART_DISK, err) ?: folder_flush(&sandbox->folder, err);
}

int sandbox_install_snapshot(const Sandbox *sandbox, const Files *snapshot, bool is_durable, Error *err) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder),
                 last = sandbox_last_snapshot(&sandbox->folder);
    const Layers disk = layers_of(snapshot->of[PART_DISK]);
    usec_t start = clock_now();
    TRY(snapshot_share(snapshot, &last, err));
    if (is_durable) /* an earlier attempt may have been cut short */
        TRY(part_remove(&work, PART_STATE, err) ?: part_remove(&work, PART_MEMORY, err));
    TRY(part_share(&work, PART_STATE, snapshot->of[PART_STATE], err));
    TRY(part_share(&work, PART_MEMORY, snapshot->of[PART_MEMORY], err));
    TRY(is_durable ? replace_disk(sandbox, &work, disk, err) : part_copy(&work, PART_DISK, disk, err));
    span_end(SPAN_FILES, start);
    return 0;
}

static int start_vmm(Sandbox *sandbox, int state, const json_t *manifest, Error *err) {
    const Folder work = sandbox_work_folder(&sandbox->folder);
    _close_ int changes = TRY(part_new(&work, PART_CHANGES, err));
    _close_ int capture = TRY(part_new(&work, PART_CAPTURE, err));
    _close_ int image = part_open_readonly(&sandbox->folder, PART_IMAGE),
                disk = part_open_readonly(&work, PART_DISK), memory = part_open_readonly(&work, PART_MEMORY);
    _volume_drives_ VolumeDrives drives = VOLUME_DRIVES_CLOSED;
    TRY(volumes_prepare(sandbox, manifest, &drives, err));
    int files[VM_FILE_COUNT] = {
        [VM_IMAGE] = image, [VM_DISK] = disk,       [VM_MEMORY] = memory,
        [VM_STATE] = state, [VM_CHANGES] = changes, [VM_CAPTURE] = capture,
    };
    memcpy(&files[VM_VOLUME], drives.of, sizeof(drives.of));
    sandbox->has_jail = sandbox->is_frozen = true;
    return machine_launch(&sandbox->machine, false, files, err);
}

/* The gateway starts while the VMM does. Until it has its policy, there is nothing for the guest to reach. */
int sandbox_launch(Sandbox *sandbox, const json_t *saved_on, const json_t *manifest, uint64_t identity_flags,
                   Error *err) {
    Machine *machine = &sandbox->machine;
    const Folder work = sandbox_work_folder(&sandbox->folder);
    _close_ int state = part_open_readonly(&work, PART_STATE);
    bool run_at_once = identity_flags == 0;
    sandbox->spec.identity_flags |= identity_flags; /* stored, in case the next server has to send them */
    TRY(image_restore(&sandbox->folder, &sandbox->transfer, err));
    TRY(store_platform(sandbox, saved_on, err));
    usec_t start = clock_now();
    TRY(start_vmm(sandbox, state, manifest, err));
    span_end(SPAN_JAIL, start);
    FAILURE_POINT("launch.vmm_started");
    gateway_link_start(sandbox);

    start = clock_now();
    int r = machine->driver->restore(&machine->vm, state, run_at_once, err);
    span_end(SPAN_VMM_START, start);
    if (r == -ECANCELED || r == -ETIMEDOUT)
        return r;
    if (r < 0) {
        machine_explain(machine, r, err);
        return ERR_INCOMPATIBLE;
    }
    FAILURE_POINT("launch.restored");

    /* The snapshot of a guest that has run before may hold another limit, which is replaced even by none. */
    if (sandbox->spec.disk_rate || !run_at_once)
        TRY(machine->driver->limit_disk(&machine->vm, sandbox->spec.disk_rate, err));
    TRY(run_at_once ? 0 : volumes_announce_empty_drives(sandbox, err));
    start_watching(sandbox);
    if (run_at_once)
        open_channel(sandbox);
    TRY(gateway_link_await(&sandbox->gateway, err));
    return fd_wait(machine->vm.process, POLLIN, 0) == 0 ? machine_explain(machine, -EIO, err) : 0;
}

int sandbox_configure_spare(Sandbox *sandbox, Error *err) {
    Machine *machine = &sandbox->machine;
    gateway_link_start(sandbox);
    if (sandbox->spec.disk_rate)
        TRY(machine->driver->limit_disk(&machine->vm, sandbox->spec.disk_rate, err));
    if (sandbox->spec.workspace) /* commands start there, and not in the template's folder */
        TRY(send_identity(sandbox, err));
    TRY(volumes_mount_on_spare(sandbox, err));
    return gateway_link_await(&sandbox->gateway, err);
}

/* Any error but the launcher's report that the VMM has exited is temporary, so the call is repeated. */
int sandbox_attach(Sandbox *sandbox, Error *err) {
    for (int r; (r = machine_adopt(&sandbox->machine, err)) < 0;)
        TRY(r == -ESRCH ? r : fiber_sleep(RETRY_TIME));
    sandbox->is_frozen = true;
    channel_limit_handshake(&sandbox->machine.channel);
    gateway_link_start(sandbox);
    start_watching(sandbox);
    return 0;
}

/* If the host's disk is full, what the guest wrote out would be lost. */
bool host_has_room_to_flush(const Sandbox *sandbox) {
    uint64_t room = 0;
    return !host_disk_is_full(sandbox) && store_free_space(&room) == 0 && room >= DISK_RESERVE;
}

bool sandbox_may_flush(const Sandbox *sandbox) {
    return !sandbox->is_frozen && !sandbox->awaits_host && host_has_room_to_flush(sandbox);
}

int sandbox_flush_guest(Sandbox *sandbox, usec_t timeout, Error *err) {
    int r = sandbox_may_flush(sandbox) ? guest_sync(&sandbox->machine.channel, timeout, err) : -EAGAIN;
    return r == -ECANCELED ? r : r == 0;
}

int sandbox_freeze(Sandbox *sandbox, usec_t flush_time, Error *err) {
    Machine *machine = &sandbox->machine;
    TRY(flush_time > 0 ? sandbox_flush_guest(sandbox, flush_time, err) : 0);
    close_channel(sandbox);
    sandbox->frozen_at = clock_now();
    return machine->driver->pause(&machine->vm, err);
}

/* For a server that is stopping, so that the guest does not stay frozen until the next one starts. */
static int thaw_before_exit(void *argument) {
    const Machine *machine = argument;
    Vm vm = machine->vm;
    vm.timeout = LAST_THAW_TIMEOUT;
    return machine->driver->resume(&vm, NULL);
}

int sandbox_thaw(Sandbox *sandbox, Error *err) {
    Machine *machine = &sandbox->machine;
    Error why;
    if (!sandbox->is_frozen)
        return 0;
    if (host_must_pause(sandbox) && !sandbox->remove_requested && !sandbox->vmm_is_lost) {
        sandbox->awaits_host = true;
        return 0;
    }
    int r = sandbox->remove_requested ? -ECANCELED
            : sandbox->vmm_is_lost    ? 0
                                      : machine->driver->resume(&machine->vm, &why);
    if (r < 0 && (sandbox->remove_requested || server_is_stopping(sandbox))) {
        if (!sandbox->remove_requested)
            fiber_shielded(thaw_before_exit, machine);
        return -ECANCELED;
    }
    if (r < 0) {
        machine_explain(machine, r, &why);
        sandbox_report_vmm_lost(sandbox, &why);
    }
    if (sandbox->vmm_is_lost)
        return sandbox_has_failed(sandbox, err);
    open_channel(sandbox);
    return 0;
}

void sandbox_disconnect(Sandbox *sandbox, const char *why) {
    if (!server_is_stopping(sandbox))
        channel_reset(&sandbox->machine.channel, why);
}

void sandbox_detach(Sandbox *sandbox) {
    fiber_group_stop(&sandbox->watcher);
    fiber_group_stop(&sandbox->identity.fiber);
    gateway_link_stop(&sandbox->gateway);
}

int sandbox_halt(Sandbox *sandbox, Error *err) {
    static const Part memory_parts[] = {PART_MEMORY, PART_STATE, PART_CHANGES, PART_CAPTURE, PART_FULL_COPY};
    sandbox_detach(sandbox);
    close_channel(sandbox);
    sandbox->vmm_is_lost = sandbox->awaits_host = false;
    sandbox->next_cleanup = after(CLEANUP_INTERVAL);
    machine_release(&sandbox->machine);
    TRY(sandbox->has_jail ? machine_remove_jail(sandbox_id(sandbox), err) : 0);
    sandbox->has_jail = false;
    cond_broadcast(&sandbox->gateway.changed);
    image_release(&sandbox->folder);
    const Folder work = sandbox_work_folder(&sandbox->folder), last = sandbox_last_snapshot(&sandbox->folder);
    FOR_EACH(part, memory_parts)
        TRY(part_remove(&work, *part, err));
    return folder_remove(&last, err);
}
