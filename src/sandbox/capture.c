/* A new snapshot is made of clones, and only what has changed is done while the guest is paused.
 *
 * The disk is cloned while the guest still runs. In the pause, the few ranges that it has written since are
 * cloned again.
 *
 * In the pause the VMM also writes the pages of memory that have changed to the sparse file PART_CHANGES,
 * whose holes tell which pages were left alone. Afterwards they are merged into a clone of the last
 * snapshot's memory. The VMM reports a change only once, so that file is emptied only when the new snapshot
 * is in place. On a filesystem that does not report holes exactly, it is a full copy of the memory instead.
 */
#include "sandbox/capture.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "guest_client/system.h"
#include "sandbox/vm_control.h"
#include "store/failure_point.h"
#include "store/file_diff.h"
#include "store/sandboxes.h"
#include "store/snapshot.h"

#define FLUSH_TIME (1 * MINUTE)
#define FREE_RANGES_TIME (10 * SEC)

typedef struct {
    Folder work, next;
    Files own, last;
    int disk, changes;        /* the guest's, for writing */
    int new_disk, new_memory; /* in `next` */
    bool is_cloned;           /* `new_disk` is a clone already, from before the pause */
    Ranges data, freed;       /* of that clone */
} Capture;

static void capture_free(Capture *capture) {
    files_close(&capture->own);
    files_close(&capture->last);
    fd_close(&capture->disk);
    fd_close(&capture->changes);
    fd_close(&capture->new_disk);
    fd_close(&capture->new_memory);
    ranges_free(&capture->data);
    ranges_free(&capture->freed);
    draft_discard(&capture->next);
}

static int in_thread(int (*step)(void *), Capture *capture, Error *err) {
    int r = fiber_offload(step, capture);
    return r < 0 ? fail_code(err, r, "cannot save the sandbox in %s", home_path()) : 0;
}

/* A guest that was booted from its disk, or adopted from release 0.1.0, may have no last snapshot. */
static int memory_before(const Capture *capture) {
    return capture->last.of[PART_MEMORY] >= 0 ? capture->last.of[PART_MEMORY] : capture->own.of[PART_MEMORY];
}

/* The file is ready once it has its full size. */
static int prepare_changes(void *argument) {
    const Capture *capture = argument;
    Layers memory = layers_of(memory_before(capture));
    if (layers_of(capture->changes).size == memory.size)
        return 0;
    if (TRY(holes_are_exact(capture->changes)) && !folder_has(&capture->work, PART_FULL_COPY))
        return ftruncate(capture->changes, (off_t)memory.size) < 0 ? negative_errno() : 0;
    close(TRY(part_open(&capture->work, PART_FULL_COPY, NULL)));
    return layers_flatten(&memory, capture->changes) ?: fsync(capture->changes) < 0 ? negative_errno() : 0;
}

static int empty_changes(void *argument) {
    const Capture *capture = argument;
    off_t size = (off_t)layers_of(capture->changes).size;
    if (folder_has(&capture->work, PART_FULL_COPY))
        return 0;
    return ftruncate(capture->changes, 0) < 0 || ftruncate(capture->changes, size) < 0 ? negative_errno() : 0;
}

static int clone_disk_ahead(void *argument) {
    Capture *capture = argument;
    capture->is_cloned =
        TRY(file_can_diff_quickly(capture->disk)) && TRY(file_try_clone(capture->disk, capture->new_disk));
    return capture->is_cloned ? file_data_ranges(capture->new_disk, &capture->data) : 0;
}

/* A guest that release 0.1.0 started has its disk outside the work filesystem. Its copy starts as a clone of
 * the last one, so that the two differ only where their data does. */
static int copy_disk(const Capture *capture) {
    Layers disk = layers_of(capture->disk);
    int last = capture->last.of[PART_DISK];
    if (last >= 0 && TRY(file_can_diff_quickly(last)) && TRY(file_try_clone(last, capture->new_disk)))
        return file_update(capture->disk, capture->new_disk);
    return layers_flatten(&disk, capture->new_disk);
}

/* A range that the guest called free may have been used since. The clone is older than that answer, so such a
 * range differs from it now, and is spared. A guest that lies harms only its own disk. */
static int finish_disk(void *argument) {
    Capture *capture = argument;
    _ranges_ Ranges written = {};
    if (!capture->is_cloned)
        return copy_disk(capture);
    TRY(file_differences(capture->new_disk, capture->disk, &written));
    TRY(file_clone_ranges(capture->disk, capture->new_disk, &written));
    ranges_intersect(&capture->freed, &capture->data);
    ranges_subtract(&capture->freed, &written);
    return file_punch(capture->disk, &capture->freed);
}

static int finish_snapshot(void *argument) {
    Capture *capture = argument;
    Layers before = layers_of(memory_before(capture));
    TRY(capture->is_cloned ? file_punch(capture->new_disk, &capture->freed) : 0);
    TRY(layers_flatten(&before, capture->new_memory));
    return file_merge(capture->changes, before.bottom, capture->new_memory);
}

static void add_freed(void *ranges, uint64_t start, uint64_t end) {
    ranges_add(ranges, pages_in(start) * SPARSE_PAGE, end - end % SPARSE_PAGE);
}

static int prepare(Sandbox *sandbox, CaptureFlags flags, Capture *capture, Error *err) {
    const Folder last = sandbox_last_snapshot(&sandbox->folder);
    TRY(files_open(&capture->work, &capture->own, err));
    TRY(files_open(&last, &capture->last, err));
    capture->disk = TRY(part_open(&capture->work, PART_DISK, err));
    capture->changes = TRY(part_open(&capture->work, PART_CHANGES, err));
    TRY(sandbox_begin_snapshot(&sandbox->folder, &capture->next, err));
    capture->new_disk = TRY(part_open(&capture->next, PART_DISK, err));
    capture->new_memory = TRY(part_open(&capture->next, PART_MEMORY, err));
    TRY(in_thread(prepare_changes, capture, err));

    bool is_flushed = flags & CAPTURE_FLUSHES && TRY(sandbox_flush_guest(sandbox, FLUSH_TIME, err));
    TRY(in_thread(clone_disk_ahead, capture, err));
    if (is_flushed && capture->is_cloned) /* a guest that cannot answer keeps its space */
        guest_list_free_ranges(&sandbox->machine.channel, -1, ranges_size(&capture->data), FREE_RANGES_TIME,
                               add_freed, &capture->freed, NULL);
    return 0;
}

static int read_out(Sandbox *sandbox, Capture *capture, Error *err) {
    Machine *machine = &sandbox->machine;
    _cleanup_(vm_view_close) VmProcFiles view = {-1, -1, -1, -1};
    uint64_t most = vm_changes_bound(machine->driver, &machine->vm),
             present = (uint64_t)part_stat(&capture->work, PART_CHANGES).st_blocks * 512;
    _close_ int room = TRY(space_reserve(most - MIN(most, present), err));
    if (!machine->driver->has_dirty_log)
        TRY(machine_view(machine, &view, err));
    TRY(sandbox_freeze(sandbox, 0, err));
    FAILURE_POINT("capture.frozen");
    TRY(machine->driver->capture(&machine->vm, &view, capture->changes, err));
    FAILURE_POINT("capture.memory_read");
    return in_thread(finish_disk, capture, err);
}

int capture_take(Sandbox *sandbox, CaptureFlags flags, VolumeCommit *volumes, usec_t *pause, Error *err) {
    if (sandbox->spec.is_builder)
        return fail(err, -EINVAL,
                    "this sandbox belongs to a template's build, and cannot be saved; wait for the template");
    _cleanup_(capture_free) Capture capture = {
        sandbox_work_folder(&sandbox->folder), {}, FILES_CLOSED, FILES_CLOSED, -1, -1, -1, -1};
    TRY(prepare(sandbox, flags, &capture, err));
    TRY(volume_commit_begin(sandbox, volumes));
    int r = read_out(sandbox, &capture, err) ?: volume_commit_take(sandbox, volumes, err);
    *pause = 0;
    if (sandbox->state == SANDBOX_RUNNING && sandbox->is_frozen && !(flags & CAPTURE_STAYS_FROZEN)) {
        TRY(sandbox_thaw(sandbox, err));
        *pause = clock_now() - sandbox->frozen_at;
    }
    TRY(r);

    const Folder last = sandbox_last_snapshot(&sandbox->folder);
    TRY(in_thread(finish_snapshot, &capture, err));
    TRY(part_copy(&capture.next, PART_STATE, layers_of(capture.own.of[PART_CAPTURE]), err));
    if (part_stat(&capture.next, PART_STATE).st_size == 0)
        return fail(err, -EIO, "the VMM did not give the state of its devices; try again");
    TRY(snapshot_track(&capture.last, &capture.next, err));
    TRY(folder_swap(&capture.next, &last, err));
    FAILURE_POINT("capture.committed");
    return in_thread(empty_changes, &capture, err);
}
