#include "sandbox/start.h"

#include "async/together.h"
#include "base/fs.h"
#include "base/log.h"
#include "sandbox/cold_boot.h"
#include "sandbox/images.h"
#include "sandbox/lifecycle.h"
#include "sandbox/saves.h"
#include "sandbox/spans.h"
#include "sandbox/template_snapshot.h"
#include "sandbox/vm_control.h"
#include "store/checkpoints.h"
#include "store/failure_point.h"
#include "store/old_saves.h"
#include "store/sandboxes.h"
#include "vmm/platform.h"

/* `origin` may have the DNS names, the cookies and the spent budget to start with. */
static int copy_gateway_files(const Folder *folder, const Files *origin, Error *err) {
    if (origin->of[PART_SPENT] >= 0)
        TRY(part_link(folder, PART_SPENT, origin->of[PART_SPENT], err));
    if (origin->of[PART_COOKIES] >= 0)
        TRY(part_copy(folder, PART_COOKIES, layers_of(origin->of[PART_COOKIES]), err));
    if (origin->of[PART_NAMES] >= 0)
        TRY(part_copy(folder, PART_NAMES, layers_of(origin->of[PART_NAMES]), err));
    return 0;
}

/* A builder's disk becomes an image, so it stays on the host's filesystem. */
static int install_builder(const Sandbox *sandbox, const Files *snapshot, Error *err) {
    TRY(part_move(&sandbox->origin_snapshot, &sandbox->folder, PART_DISK, err));
    TRY(part_link(&sandbox->folder, PART_STATE, snapshot->of[PART_STATE], err));
    return part_link(&sandbox->folder, PART_MEMORY, snapshot->of[PART_MEMORY], err);
}

/* A fork's spec comes with the platform of the memory in its origin. A builder's has none. */
static int launch_origin(Sandbox *sandbox, Error *err) {
    _files_ Files origin = FILES_CLOSED, snapshot = FILES_CLOSED;
    TRY(files_open(&sandbox->origin, &origin, err));
    TRY(files_open(&sandbox->origin_snapshot, &snapshot, err));
    TRY(store_begin_folder(&sandbox->folder, err));
    TRY(image_share(&sandbox->folder, origin.of[PART_IMAGE], origin.of[PART_IMAGE_SAVE], err));
    TRY(copy_gateway_files(&sandbox->folder, &origin, err));
    FAILURE_POINT("fork.folder_prepared");
    TRY(sandbox->spec.is_builder ? install_builder(sandbox, &snapshot, err)
                                 : sandbox_install_snapshot(sandbox, &snapshot, false, err));
    return sandbox_launch(sandbox, sandbox->spec.platform, NULL, FLAG_NEW_GATEWAY | FLAG_DISOWN, err);
}

static int launch_template(Sandbox *sandbox, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    _template_ Template template = TEMPLATE_CLOSED;
    _files_ Files origin = FILES_CLOSED, snapshot = FILES_CLOSED;
    SnapshotKey key;
    TRY(template_open(spec->tenant, spec->template, &template, err));
    if (!streq(template_digest(&template), spec->template_digest))
        return fail(err, -EAGAIN, "the template has just been replaced; try again");
    Folder folder = folder_at("%s", template.folder);
    TRY(files_open(&folder, &origin, err));
    TRY(store_begin_folder(&sandbox->folder, err));
    TRY(image_fetch_for(&template, &sandbox->transfer, err));
    TRY(image_share(&sandbox->folder, template.image, template.image_save, err));
    TRY(template_snapshot_get(
        &(SnapshotSpec){sandbox->host->driver, spec->tenant, &template, &origin, spec->size}, &key, &snapshot,
        err));
    if (template.is_common && !streq(spec->tenant, DEFAULT_TENANT))
        TRY(snapshot_open_for(&key, spec->tenant, &snapshot, err));
    TRY(copy_gateway_files(&sandbox->folder, &origin, err));
    FAILURE_POINT("create.folder_prepared");
    TRY(sandbox_install_snapshot(sandbox, &snapshot, false, err));

    bool has_run_before = template_is_saved(&template) || json_object_get(template.settings, "start");
    json_auto_t *platform = NULL;
    TRY(platform_get(sandbox->host->driver, &platform, err));
    bool keeps_memory = template_keeps_memory(&template, platform, spec->size);
    const json_t *saved_on = keeps_memory ? json_object_get(template.settings, "platform") : NULL;
    sandbox->mounts.may_be_stale = platform_has_volume_drives(saved_on);
    int r = sandbox_launch(sandbox, saved_on, NULL, has_run_before ? FLAG_NEW_GATEWAY | FLAG_DISOWN : 0, err);
    if (r != ERR_INCOMPATIBLE)
        return r;
    snapshot_discard(&key, &snapshot); /* in case it is damaged; the next sandbox builds it anew */
    return -EIO;
}

static int flush_disk(void *sandbox, Error *err) {
    const Folder work = sandbox_work_folder(&((Sandbox *)sandbox)->folder);
    return part_flush(&work, PART_DISK, err) ?: folder_flush(&work, err);
}

int sandbox_start_as_spare(Sandbox *spare, Error *err) {
    TRY(launch_template(spare, err));
    TRY(sandbox_thaw(spare, err));
    TRY(sandbox_await_ready(spare, err));
    warm_up_commands(&spare->machine.channel, spare->spec.env, spare->spec.user);
    return flush_disk(spare, err); /* so that no create has to wait for it */
}

static int flush_folder(void *sandbox, Error *err) {
    return folder_flush(&((Sandbox *)sandbox)->folder, err);
}

static int flush_state(void *sandbox, Error *err) {
    return sandbox_flush_state(sandbox, err);
}

/* Flushes what is needed to boot it after a power cut, except for its record. */
static int flush_new(Sandbox *sandbox, bool was_spare, Error *err) {
    bool disk_is_flushed = was_spare && sandbox->spec.volumes.count == 0;
    usec_t start = clock_now();
    TRY(RUN_TOGETHER(sandbox, err, flush_folder, flush_state, disk_is_flushed ? NULL : flush_disk));
    span_end(SPAN_FLUSH, start);
    return 0;
}

/* From here on the folder is kept, whatever the database says. */
static int write_record(Sandbox *sandbox, Error *err) {
    _locked_ Lock *held = lock_hold(&sandbox->spec_lock);
    json_auto_t *spec = spec_to_json(&sandbox->spec);
    TRY(store_write_record(&sandbox->folder, spec, spec_outlasts_client(&sandbox->spec), err));
    sandbox->has_record = true;
    return 0;
}

int sandbox_start(Sandbox *sandbox, void *unused, Error *err) {
    bool was_spare = sandbox->has_jail;
    TRY(was_spare                 ? sandbox_configure_spare(sandbox, err)
        : sandbox->origin.path[0] ? launch_origin(sandbox, err)
                                  : launch_template(sandbox, err));
    TRY(sandbox_thaw(sandbox, err));
    if (spec_outlasts_client(&sandbox->spec))
        TRY(flush_new(sandbox, was_spare, err)); /* while the guest takes its identity */
    TRY(sandbox_await_ready(sandbox, err));
    FAILURE_POINT("create.guest_ready");
    TRY(write_record(sandbox, err));
    FAILURE_POINT("create.committed");
    sandbox->last_active = clock_wall();
    sandbox_transition(sandbox, ON_START, "", NULL); /* the record is enough if this cannot be stored */
    return 0;
}

/* The save overrides the stored state, which a crash or a full disk may have kept from changing. */
static int adopt_suspended(Sandbox *sandbox, Error *err) {
    sandbox->last_active = (usec_t)part_stat(&sandbox->folder, PART_SAVE).st_ctime * SEC + SEC;
    const Folder work = sandbox_work_folder(&sandbox->folder);
    sandbox->has_jail = folder_has(&work, PART_DISK); /* which is deleted after the jail */
    sandbox_finish_suspend(sandbox, NULL);
    return 0;
}

int sandbox_adopt(Sandbox *sandbox, void *unused, Error *err) {
    old_saves_drop_bases(&sandbox->folder);
    sandbox->saves = saves_size(&sandbox->folder);
    if (!sandbox->has_record && path_exists(sandbox->folder.path) && write_record(sandbox, err) < 0)
        log_line("sandbox %s has no record in its folder yet: %s", sandbox_id(sandbox), err->message);
    if (folder_has(&sandbox->folder, PART_SAVE))
        return adopt_suspended(sandbox, err);
    if (sandbox->state == SANDBOX_FAILED)
        return fail(err, ERR_NOT_RUNNING, "%s", sandbox->reason.message);

    TRY(sandbox_attach(sandbox, err));
    if (sandbox->state == SANDBOX_PAUSED)
        return sandbox_freeze(sandbox, 0, err);
    if (sandbox->state == SANDBOX_SUSPENDED)
        sandbox_transition(sandbox, ON_RESTORE, "", NULL);
    return sandbox_thaw(sandbox, err);
}
