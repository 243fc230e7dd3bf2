#include "sandbox/volume_commit.h"

#include "base/fd.h"
#include "base/home.h"
#include "guest_client/system.h"
#include "guest_client/volumes.h"
#include "sandbox/audit.h"
#include "sandbox/save_keys.h"
#include "sandbox/vm_control.h"
#include "store/failure_point.h"
#include "store/file_diff.h"
#include "store/sandboxes.h"
#include "store/volume_copies.h"

#define FLUSH_TIME (1 * MINUTE) /* for each volume */
#define FREE_RANGES_TIME (10 * SEC)

static Folder copy_of(const Sandbox *sandbox, size_t index) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder);
    return volume_copy_folder(&work, sandbox->spec.volumes.items[index].name);
}

static int drive_of(const Sandbox *sandbox, size_t index) {
    const Folder work = sandbox_new_work_folder(&sandbox->folder), copy = copy_of(sandbox, index);
    return volume_copy_find_drive(&work, &copy);
}

/* A sandbox that has a save has committed already. Whatever it wrote after that has been undone. */
static bool needs_commit(const Sandbox *sandbox, size_t index) {
    const Folder copy = copy_of(sandbox, index);
    return !sandbox->is_disowned && !sandbox->spec.volumes.items[index].read_only &&
           folder_has(&copy, PART_DISK) && !folder_has(&sandbox->folder, PART_SAVE);
}

/* Returns 0 if the volume has been removed, which is how a removal that cannot commit is ended. */
static int find_volume(const Sandbox *sandbox, size_t index, Volume *ret, Error *err) {
    const VolumeMount *mount = &sandbox->spec.volumes.items[index];
    int r = volume_find(sandbox->spec.tenant, mount->name, ret, err);
    return r == 0 ? streq(ret->id, mount->id) : r == -ENOENT ? 0 : r;
}

static bool any_needs_commit(const Sandbox *sandbox) {
    for (size_t i = 0; i < sandbox->spec.volumes.count; i++)
        if (needs_commit(sandbox, i) && find_volume(sandbox, i, &(Volume){}, NULL) != 0)
            return true;
    return false;
}

void volume_commit_free(VolumeCommit *commit) {
    FOR_EACH(capture, commit->of)
        call_close(&capture->freeze);
    FOR_EACH(capture, commit->of) {
        ranges_free(&capture->freed);
        draft_discard(&capture->snapshot);
    }
}

static void add_freed(void *ranges, uint64_t start, uint64_t end) {
    ranges_add(ranges, pages_in(start) * SPARSE_PAGE, end - end % SPARSE_PAGE);
}

static int freeze_one(Sandbox *sandbox, size_t index, VolumeCapture *capture) {
    Channel *channel = &sandbox->machine.channel;
    const Folder copy = copy_of(sandbox, index);
    unsigned drive = (unsigned)TRY(drive_of(sandbox, index));
    TRY(guest_freeze_volume(channel, drive, after(FLUSH_TIME), &capture->freeze, NULL));
    return guest_list_free_ranges(channel, (int)drive, (uint64_t)part_stat(&copy, PART_DISK).st_blocks * 512,
                                  FREE_RANGES_TIME, add_freed, &capture->freed, NULL);
}

int volume_commit_begin(Sandbox *sandbox, VolumeCommit *commit) {
    for (size_t i = 0; i < sandbox->spec.volumes.count; i++)
        if (needs_commit(sandbox, i) && sandbox_may_flush(sandbox) &&
            freeze_one(sandbox, i, &commit->of[i]) == -ECANCELED)
            return -ECANCELED;
    return 0;
}

typedef struct {
    Folder copy;
    Ranges *freed;
} PunchJob;

static int punch_now(void *argument) {
    const PunchJob *job = argument;
    _close_ int file = TRY(part_open(&job->copy, PART_DISK, NULL));
    _ranges_ Ranges data = {};
    TRY(file_data_ranges(file, &data));
    ranges_intersect(job->freed, &data);
    return file_punch(file, job->freed);
}

/* The free ranges are still free only if the filesystem has stayed frozen. A guest that lies about either
 * harms only what it could overwrite anyway. */
static void release_freed(const Sandbox *sandbox, size_t index, VolumeCapture *capture) {
    if (capture->freed.count > 0 && !call_is_broken(&capture->freeze) && !call_has_message(&capture->freeze))
        fiber_offload(punch_now, &(PunchJob){copy_of(sandbox, index), &capture->freed});
    call_close(&capture->freeze);
}

int volume_commit_take(Sandbox *sandbox, VolumeCommit *commit, Error *err) {
    for (size_t i = 0; i < sandbox->spec.volumes.count; i++) {
        VolumeCapture *capture = &commit->of[i];
        const Folder copy = copy_of(sandbox, i);
        if (!needs_commit(sandbox, i))
            continue;
        release_freed(sandbox, i, capture);
        _close_ int disk = TRY(part_open(&copy, PART_DISK, err));
        TRY(work_draft_new(&capture->snapshot, err));
        TRY(part_copy(&capture->snapshot, PART_DISK, layers_of(disk), err));
    }
    return 0;
}

int volume_save(const Config *config, const Volume *volume, const Folder *snapshot, const Folder *draft,
                Save *save, Error *err) {
    save->manifest =
        json_pack("{ss, ss, ss}", "kind", "volume", "volume", volume->id, "created", timestamp_now().text);
    TRY(save_choose_key(save, config, volume->tenant, err));
    return save_write(save, snapshot, draft, err);
}

/* The clone becomes the last snapshot before it is stored, so that a retry finds what has been stored
 * already. */
static int commit_one(Sandbox *sandbox, size_t index, const Folder *snapshot, Error *err) {
    const VolumeMount *mount = &sandbox->spec.volumes.items[index];
    const Config *config = sandbox->host->config;
    const Folder copy = copy_of(sandbox, index), last = volume_last_folder(&copy);
    _files_ Files previous = FILES_CLOSED;
    _save_ Save save = SAVE_CLOSED;
    _draft_ Folder draft = {};
    Volume volume;
    if (!TRY(find_volume(sandbox, index, &volume, err)))
        return 0;
    TRY(files_open(&last, &previous, err));
    TRY(snapshot_track(&previous, snapshot, err));
    TRY(folder_commit(snapshot, &last, err));
    TRY(draft_new(&draft, err));
    save.transfer = &sandbox->transfer;
    TRY(volume_save(config, &volume, &last, &draft, &save, err));
    FAILURE_POINT("volume.stored");
    TRY(volume_commit(&volume, &draft, err));
    FAILURE_POINT("volume.committed");
    sandbox_audit(sandbox, "volume",
                  json_pack("{ss, ss, sI}", "action", "commit", "volume", mount->name, "bytes",
                            (json_int_t)save.lengths[SAVE_DISK]),
                  NULL);
    volume_cache_put(&volume, &last, snapshot_cache_limit(config));
    return 0;
}

int volume_commit_finish(Sandbox *sandbox, VolumeCommit *commit, Error *err) {
    for (size_t i = 0; i < sandbox->spec.volumes.count; i++) {
        const Folder *snapshot = &commit->of[i].snapshot;
        int r = snapshot->path[0] ? commit_one(sandbox, i, snapshot, err) : 0;
        if (r < 0)
            return fail_context(err, r, "cannot commit the volume %s", sandbox->spec.volumes.items[i].name);
    }
    return 0;
}

/* A reader's copy has changed if its journal was replayed, or if root wrote to its drive. */
void volume_commit_note(const Sandbox *sandbox, json_t *manifest) {
    json_auto_t *notes = json_object();
    for (size_t i = 0; i < sandbox->spec.volumes.count; i++) {
        const VolumeMount *mount = &sandbox->spec.volumes.items[i];
        const Folder copy = copy_of(sandbox, i);
        const Sha256 state = volume_copy_state(&copy);
        int drive = drive_of(sandbox, i);
        if (drive >= 0 && state.hex[0] && (!mount->read_only || volume_copy_is_unchanged(&copy)))
            json_object_set_new(notes, mount->name,
                                json_pack("{si, ss}", "drive", drive, "state", state.hex));
    }
    if (json_object_size(notes) > 0)
        json_object_set(manifest, "volumes", notes);
}

/* A guest that was paused on purpose flushed then. It is not let run, as the pause may be meant to stop it.
 */
bool volumes_need_last_flush(const Sandbox *sandbox) {
    return sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_REMOVING ||
           (sandbox->state == SANDBOX_PAUSED && sandbox->awaits_host);
}

/* The last server may have died with the guest frozen, or an operation been cancelled. */
static int reach_guest(Sandbox *sandbox) {
    Machine *machine = &sandbox->machine;
    sandbox->awaits_host = false;
    if (!sandbox->is_frozen)
        return 0;
    TRY(machine->driver->resume(&machine->vm, NULL));
    sandbox->is_frozen = false;
    channel_start(&machine->channel, machine->driver, &machine->vm);
    return 0;
}

/* Returns false if the disk filled up meanwhile. A guest that cannot flush for another reason never will. */
static bool flush_and_freeze(Sandbox *sandbox) {
    _volume_commit_ VolumeCommit commit = {};
    if (reach_guest(sandbox) < 0)
        return true;
    FAILURE_POINT("remove.flushing");
    volume_commit_begin(sandbox, &commit);
    bool had_room = sandbox_may_flush(sandbox), is_paused = sandbox_freeze(sandbox, 0, NULL) == 0;
    for (size_t i = 0; is_paused && i < sandbox->spec.volumes.count; i++)
        release_freed(sandbox, i, &commit.of[i]);
    return had_room;
}

int volumes_flush_for_removal(Sandbox *sandbox, Error *err) {
    if (!any_needs_commit(sandbox) || !sandbox->has_jail || sandbox->vmm_is_lost)
        return 0;
    if (*sandbox->host->lease_has_ended)
        return fail(err, ERR_UNAVAILABLE,
                    "its guest cannot flush its volumes until its node has renewed its lease");
    if (sandbox->machine.vm.process < 0 && sandbox_attach(sandbox, &(Error){}) < 0)
        return server_is_stopping(sandbox) ? -ECANCELED : 0;
    sandbox_detach(sandbox);
    TRY(machine_stop_gateway(sandbox_id(sandbox), err));

    bool is_flushed = host_has_room_to_flush(sandbox) && flush_and_freeze(sandbox);
    if (server_is_stopping(sandbox))
        return -ECANCELED;
    if (is_flushed)
        return 0;
    sandbox_freeze(sandbox, 0, NULL);
    return fail(err, -ENOSPC,
                "its guest cannot flush its volumes while the host's disk is full; free some space in %s",
                home_path());
}

/* The sandbox's own disk and memory go first, since the commit may need their space. */
int volumes_commit_for_removal(Sandbox *sandbox, Error *err) {
    const Folder work = sandbox_work_folder(&sandbox->folder);
    _volume_commit_ VolumeCommit commit = {};
    if (!any_needs_commit(sandbox))
        return 0;
    FAILURE_POINT("remove.vmm_removed");
    TRY(sandbox_halt(sandbox, err));
    TRY(part_remove(&work, PART_DISK, err));
    TRY(volume_commit_take(sandbox, &commit, err));
    return volume_commit_finish(sandbox, &commit, err);
}
