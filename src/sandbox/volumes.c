#include "sandbox/volumes.h"

#include "base/fd.h"
#include "base/log.h"
#include "guest_client/volumes.h"
#include "sandbox/audit.h"
#include "sandbox/save_keys.h"
#include "store/failure_point.h"
#include "store/sandboxes.h"
#include "store/volume_copies.h"
#include "vmm/platform.h"

static int unpack_committed(Sandbox *sandbox, const VolumeMount *mount, const Folder *last, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    _files_ Files cached = FILES_CLOSED;
    _draft_ Folder draft = {};
    Volume volume;
    TRY(volume_find(sandbox->spec.tenant, mount->name, &volume, err));
    if (!streq(volume.id, mount->id))
        return fail(err, -ENOENT, "the volume %s has been replaced; make a new sandbox", mount->name);
    TRY(volume_open_save(&volume, &save, err));
    volume_cache_open(&volume, &cached);
    bool is_cached = save_is_of(&save, &cached);
    save.transfer = &sandbox->transfer;
    TRY(is_cached ? 0 : save_unlock(&save, volume.tenant, err));
    TRY(work_draft_new(&draft, err));
    TRY(save_unpack(&save, NULL, &cached, true, &draft, err));
    if (!is_cached)
        volume_cache_put(&volume, &draft, snapshot_cache_limit(sandbox->host->config));
    return folder_commit(&draft, last, err);
}

/* A copy that the sandbox has written to is kept. But a suspended sandbox has committed what it wrote, so any
 * copy that it has is left over from a failed resume. */
static int make_copies(Sandbox *sandbox, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    sandbox->mounts.are_done = false;
    if (!platform_has_volume_drives(spec->platform) && spec->volumes.count > 0)
        return fail(
            err, -EINVAL,
            "the template \"%s\" was saved from a guest that has no drives for volumes; suspend a sandbox "
            "of it, resume that with --boot, and save the template again",
            spec->template);
    const Folder work = sandbox_new_work_folder(&sandbox->folder);
    FOR_EACH_OF(mount, sandbox->spec.volumes.items, sandbox->spec.volumes.count) {
        const Folder copy = volume_copy_folder(&work, mount->name), last = volume_last_folder(&copy);
        if (!mount->read_only && folder_has(&copy, PART_DISK) && !folder_has(&sandbox->folder, PART_SAVE))
            continue;
        TRY(part_remove(&copy, PART_DISK, err));
        TRY(unpack_committed(sandbox, mount, &last, err));
        TRY(volume_copy_make(&copy, err));
    }
    return 0;
}

void volume_drives_close(VolumeDrives *drives) {
    FOR_EACH(file, drives->of)
        fd_close(file);
}

/* Whether the saved guest had just this state of the volume in this drive. */
static bool was_saved_with(const json_t *manifest, const VolumeMount *mount, const Folder *copy,
                           unsigned drive) {
    const json_t *noted = json_object_get(json_object_get(manifest, "volumes"), mount->name);
    return noted && json_integer_value(json_object_get(noted, "drive")) == drive &&
           streq(json_text(noted, "state"), volume_copy_state(copy).hex);
}

static int make_drive(const Sandbox *sandbox, const json_t *manifest, unsigned drive, Error *err) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder);
    FOR_EACH_OF(mount, sandbox->spec.volumes.items, sandbox->spec.volumes.count) {
        const Folder copy = volume_copy_folder(&work, mount->name);
        if (was_saved_with(manifest, mount, &copy, drive))
            return volume_drive_new(&work, drive, &copy, 0, err);
    }
    return volume_drive_new(&work, drive, NULL, 0, err);
}

int volumes_prepare(Sandbox *sandbox, const json_t *manifest, VolumeDrives *ret, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    Machine *machine = &sandbox->machine;
    machine->has_volume_drives = platform_has_volume_drives(spec->platform);
    machine->largest_volume = MAX(machine->largest_volume, volume_mounts_largest(&spec->volumes));
    TRY(make_copies(sandbox, err));
    for (unsigned drive = 0; machine->has_volume_drives && drive < GUEST_VOLUME_DRIVES; drive++)
        ret->of[drive] = TRY(make_drive(sandbox, manifest, drive, err));
    return 0;
}

static bool may_have_mounts(const Sandbox *sandbox) {
    return sandbox->spec.volumes.count > 0 || sandbox->mounts.may_be_stale;
}

/* A bit for each drive that has a volume. */
static uint64_t filled_drives(const Sandbox *sandbox) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder);
    uint64_t filled = 0;
    FOR_EACH_OF(mount, sandbox->spec.volumes.items, sandbox->spec.volumes.count) {
        const Folder copy = volume_copy_folder(&work, mount->name);
        int drive = volume_copy_find_drive(&work, &copy);
        filled |= drive >= 0 ? UINT64_C(1) << drive : 0;
    }
    return filled;
}

int volumes_announce_empty_drives(const Sandbox *sandbox, Error *err) {
    const Machine *machine = &sandbox->machine;
    if (!machine->driver->ignores_bad_requests || !may_have_mounts(sandbox))
        return 0;
    uint64_t filled = filled_drives(sandbox);
    for (unsigned drive = 0; drive < GUEST_VOLUME_DRIVES; drive++)
        TRY(filled >> drive & 1 ? 0 : machine->driver->resize_volume(&machine->vm, drive, 0, err));
    return 0;
}

typedef struct {
    uint64_t filled; /* the drives that have a volume */
    uint64_t in_use; /* those that the guest has a filesystem on */
} DriveSets;

static int fill_free_drive(const Folder *work, const Folder *copy, DriveSets *drives, Error *err) {
    unsigned drive = 0;
    while (drive < GUEST_VOLUME_DRIVES && (drives->filled | drives->in_use) >> drive & 1)
        drive++;
    if (drive == GUEST_VOLUME_DRIVES)
        return fail(
            err, ERR_LIMIT_REACHED,
            "programs still have files open in its earlier mounts, which take all the guest's drives; end "
            "those programs, then pause and resume the sandbox");
    TRY(volume_copy_move_to_drive(work, copy, drive, err));
    FAILURE_POINT("volume.in_drive");
    drives->filled |= UINT64_C(1) << drive;
    return (int)drive;
}

static int mount_one(Sandbox *sandbox, const VolumeMount *mount, DriveSets *drives, Error *err) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder),
                 copy = volume_copy_folder(&work, mount->name);
    Machine *machine = &sandbox->machine;
    int found = volume_copy_find_drive(&work, &copy);
    unsigned drive = (unsigned)(found >= 0 ? found : TRY(fill_free_drive(&work, &copy, drives, err)));
    bool is_new = !(drives->in_use >> drive & 1);

    /* A restored drive may have another limit, which is replaced even by none. */
    TRY(machine->driver->limit_volume(&machine->vm, drive, sandbox->spec.disk_rate, err));
    TRY(is_new ? machine->driver->resize_volume(&machine->vm, drive, mount->size, err) : 0);
    const GuestMount request = {drive, mount->size, mount->path, sandbox->spec.user, mount->read_only};
    TRY(guest_mount_volume(&machine->channel, &request, err));
    if (is_new)
        sandbox_audit(sandbox, "volume",
                      json_pack("{ss, ss, ss, sb}", "action", "mount", "volume", mount->name, "path",
                                mount->path, "read_only", mount->read_only),
                      NULL);
    return 0;
}

static int mount_all(Sandbox *sandbox, Error *err) {
    const VolumeMounts *mounts = &sandbox->spec.volumes;
    _strv_ Strv paths = {};
    DriveSets drives = {filled_drives(sandbox)};
    FOR_EACH_OF(mount, mounts->items, mounts->count)
        STRV_ADD(&paths, mount->path);
    int r = guest_detach_volumes(&sandbox->machine.channel, drives.filled, &paths, &drives.in_use, err);
    if (r == -EOPNOTSUPP && mounts->count == 0) /* a guest init that old has never had a volume */
        return 0;
    TRY(r);
    FOR_EACH_OF(mount, mounts->items, mounts->count)
        if ((r = mount_one(sandbox, mount, &drives, err)) < 0)
            return fail_context(err, r, "cannot mount the volume %s at %s", mount->name, mount->path);
    return 0;
}

int volumes_mount(Sandbox *sandbox) {
    MountStatus *status = &sandbox->mounts;
    if (status->are_done || !may_have_mounts(sandbox))
        return 0;
    int r = mount_all(sandbox, &status->why);
    if (r == -ECANCELED)
        return r;
    status->result = r;
    status->are_done = r == 0;
    status->may_be_stale = false;
    if (r < 0 && sandbox->state != SANDBOX_STARTING)
        log_line("sandbox %s: %s", sandbox_id(sandbox), status->why.message);
    return r;
}

int volumes_mount_on_spare(Sandbox *sandbox, Error *err) {
    TRY(make_copies(sandbox, err));
    int r = volumes_mount(sandbox);
    return r < 0 ? fail(err, r, "%s", error_message(r, &sandbox->mounts.why)) : 0;
}
