#include "sandbox/saves.h"

#include "async/together.h"
#include "base/fd.h"
#include "sandbox/cold_boot.h"
#include "sandbox/images.h"
#include "store/audit_log.h"
#include "store/checkpoints.h"
#include "store/collector.h"
#include "store/failure_point.h"
#include "store/old_saves.h"
#include "store/sandboxes.h"
#include "store/snapshot_cache.h"
#include "vmm/platform.h"

static const char *const kind_names[] = {"suspension", "checkpoint", "automatic"};

/* What the guest shares with its template or its forks is stored for all of them, and only once. */
static int store_shared_pages(Sandbox *sandbox, const Folder *last, Error *err) {
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(last, &files, err));
    return snapshot_store_if_shared(&files, &sandbox->transfer, err);
}

static int save_live(Sandbox *sandbox, SaveKind kind, const Folder *draft, Save *save, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    const Folder last = sandbox_last_snapshot(&sandbox->folder);
    _volume_commit_ VolumeCommit volumes = {};
    usec_t pause;
    save->manifest = json_pack("{ss, ss, sI}", "kind", kind_names[kind], "sandbox", sandbox_id(sandbox),
                               "cpus", (json_int_t)spec->size.cpus);
    save->transfer = &sandbox->transfer;
    TRY(save_choose_key(save, sandbox->host->config, spec->tenant, err));
    TRY(store_shared_pages(sandbox, &last, err));
    TRY(capture_take(sandbox, CAPTURE_FLUSHES | (kind == SAVE_SUSPENSION ? CAPTURE_STAYS_FROZEN : 0),
                     &volumes, &pause, err));
    TRY(volume_commit_finish(sandbox, &volumes, err));
    if (kind == SAVE_SUSPENSION)
        volume_commit_note(sandbox, save->manifest);

    json_t *platform = json_copy(spec->platform) ?: json_object();
    json_object_set_new(platform, "guest_kernel", json_sanitized(str_from(sandbox->identity.kernel)));
    json_object_update_new(save->manifest,
                           json_pack("{ss, sf, so}", "created", timestamp_now().text, "paused_seconds",
                                     (double)pause / SEC, "platform", platform));
    int r = save_write(save, &last, draft, err);
    collector_request(); /* for what only the previous snapshot needed */
    FAILURE_POINT("save.written");
    return r;
}

int sandbox_save(Sandbox *sandbox, SaveKind kind, const Folder *draft, Save *ret, Error *err) {
    if (sandbox->state == SANDBOX_FAILED)
        return sandbox_has_failed(sandbox, err);
    if (!sandbox->spec.is_builder)
        TRY(image_store(sandbox->host->config, &sandbox->folder, sandbox->spec.tenant, &sandbox->transfer,
                        err));
    if (sandbox_is_live(sandbox))
        return save_live(sandbox, kind, draft, ret, err);
    TRY(sandbox_open_save(sandbox, NULL, ret, err));
    return part_link(draft, PART_SAVE, ret->file, err);
}

int sandbox_save_disk(Sandbox *sandbox, const Folder *draft, Save *ret, Error *err) {
    const Folder work = sandbox_work_folder(&sandbox->folder);
    _draft_ Folder snapshot = {};
    _volume_commit_ VolumeCommit volumes = {};
    _close_ int disk = TRY(part_open(&work, PART_DISK, err));
    TRY(volume_commit_take(sandbox, &volumes, err) ?: volume_commit_finish(sandbox, &volumes, err));
    ret->manifest = json_pack("{ss, ss, sI, ss, sb}", "kind", kind_names[SAVE_CHECKPOINT], "sandbox",
                              sandbox_id(sandbox), "cpus", (json_int_t)sandbox->spec.size.cpus, "created",
                              timestamp_now().text, "disk_only", true);
    ret->transfer = &sandbox->transfer;
    TRY(save_choose_key(ret, sandbox->host->config, sandbox->spec.tenant, err));
    TRY(work_draft_new(&snapshot, err));
    TRY(part_copy(&snapshot, PART_DISK, layers_of(disk), err));
    return save_write(ret, &snapshot, draft, err);
}

int sandbox_open_save(const Sandbox *sandbox, const char *checkpoint, Save *ret, Error *err) {
    if (checkpoint)
        return checkpoint_open(&sandbox->folder, checkpoint, ret, err);
    _buf_ Buf name = {};
    buf_printf(&name, "the suspended state of %s (%s)", sandbox_id(sandbox),
               part_path(&sandbox->folder, PART_SAVE).path);
    return save_open(part_open_readonly(&sandbox->folder, PART_SAVE), buf_cstr(&name), ret, err);
}

int save_cannot_be_restored(const Save *save, Error *err) {
    Error why = *err;
    return fail(err, ERR_INCOMPATIBLE,
                "%s cannot be restored: %.400s; add --boot to `airlock resume` or `airlock rollback`, which "
                "keeps its files but not its processes",
                save->name, why.message);
}

static int unpack(Sandbox *sandbox, Save *save, bool disk_only, const Folder *draft, Error *err) {
    const Folder last = sandbox_last_snapshot(&sandbox->folder);
    _files_ Files near = FILES_CLOSED;
    if (sandbox_is_live(sandbox))
        TRY(files_open(&last, &near, err));
    else
        snapshot_cache_open(sandbox_id(sandbox), &near);
    save->transfer = &sandbox->transfer;
    TRY(save_unlock(save, sandbox->spec.tenant, err));
    return save_unpack(save, &sandbox->folder, &near, disk_only, draft, err);
}

static int boot_disk(Sandbox *sandbox, const Folder *from, const Folder *draft, Error *err) {
    json_auto_t *settings = json_pack("{ss}", "user", sandbox->spec.user);
    _files_ Files before = FILES_CLOSED;
    _close_ int image = TRY(image_get(&sandbox->folder, &sandbox->transfer, err));
    TRY(files_open(from, &before, err));
    TRY(part_copy(draft, PART_DISK, layers_of(before.of[PART_DISK]), err));
    int r = cold_boot(&(ColdBoot){sandbox->host->driver, sandbox->spec.size, image, settings}, draft, err);
    return r < 0 ? fail_context(err, r, "cannot boot the sandbox's disk")
                 : snapshot_track(&before, draft, err);
}

int sandbox_stage(Sandbox *sandbox, Save *save, bool boot, const Folder *draft, Error *err) {
    if (!save) {
        const Folder work = sandbox_work_folder(&sandbox->folder);
        TRY(boot_disk(sandbox, &work, draft, err));
    } else if (boot) {
        _draft_ Folder disk = {};
        TRY(work_draft_new(&disk, err));
        TRY(unpack(sandbox, save, true, &disk, err));
        TRY(boot_disk(sandbox, &disk, draft, err));
    } else {
        int r =
            json_object_get(save->manifest, "disk_only")
                ? fail(err, ERR_INCOMPATIBLE, "it is the disk of a sandbox that had failed")
                : platform_check_now(json_object_get(save->manifest, "platform"), sandbox->host->driver, err);
        TRY(r == ERR_INCOMPATIBLE ? save_cannot_be_restored(save, err) : r);
        TRY(unpack(sandbox, save, false, draft, err));
    }
    FAILURE_POINT("save.unpacked");
    return 0;
}

int sandbox_share_parts(const Sandbox *sandbox, const Folder *draft, Error *err) {
    _files_ Files own = FILES_CLOSED;
    TRY(files_open(&sandbox->folder, &own, err));
    TRY(image_share(draft, own.of[PART_IMAGE], own.of[PART_IMAGE_SAVE], err));
    return part_copy(draft, PART_NAMES, layers_of(own.of[PART_NAMES]), err);
}

static int flush_gateway_files(void *argument, Error *err) {
    const Folder *folder = &((Sandbox *)argument)->folder;
    return part_flush(folder, PART_NAMES, err) ?: part_flush(folder, PART_SPENT, err) ?: part_flush(folder, PART_COOKIES, err);
}

static int flush_log(void *sandbox, Error *err) {
    return audit_log_flush(sandbox_id(sandbox), err);
}

static int flush_database(void *sandbox, Error *err) {
    return database_flush(((Sandbox *)sandbox)->host->database, err);
}

/* Flushes that wait together share one commit of the filesystem's journal. */
int sandbox_flush_state(Sandbox *sandbox, Error *err) {
    old_saves_drop_bases(&sandbox->folder);
    sandbox->saves = saves_size(&sandbox->folder);
    return RUN_TOGETHER(sandbox, err, flush_gateway_files, flush_log, flush_database);
}
