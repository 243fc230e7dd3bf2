/* A guest's memory is PART_MEMORY, as it was restored, with the pages that it has changed since laid over
 * it. Only those pages are written, to the sparse file PART_CHANGES, so the length of a pause depends on how
 * much has changed and not on the size of the guest. The holes in that file are what tells which pages were
 * written. On a filesystem that does not report holes exactly, it begins as a whole copy instead. */
#include "sandbox/capture.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "sandbox/failure_point.h"
#include "sandbox/vm_control.h"

#define FLUSH_TIME (1 * MINUTE)

static int probe_now(void *changes) {
    return holes_are_exact(*(int *)changes);
}

static int fill_now(void *argument) {
    const int *files = argument;
    Layers memory = layers_of(files[0]);
    return layers_flatten(&memory, files[1]) ?: fsync(files[1]) < 0 ? negative_errno() : 0;
}

static int empty_now(void *file) {
    return ftruncate(*(int *)file, 0);
}

/* The file is ready once it has its full size. */
static int prepare_changes(const Sandbox *sandbox, int memory, int changes) {
    const Machine *machine = &sandbox->machine;
    struct stat status = {};
    fstat(changes, &status);
    uint64_t most = vm_changes_bound(machine->driver, &machine->vm);
    TRY(disk_reserve_check(changes, most - MIN(most, (uint64_t)status.st_blocks * 512)));
    if (layers_of(changes).size == machine->vm.size.memory &&
        (machine->driver->has_dirty_log || folder_has(&sandbox->folder, PART_FULL_COPY)))
        return 0;
    if (TRY(fiber_offload(probe_now, &changes)) && !folder_has(&sandbox->folder, PART_FULL_COPY))
        return ftruncate(changes, (off_t)machine->vm.size.memory) < 0 ? negative_errno() : 0;
    close(TRY(part_open(&sandbox->folder, PART_FULL_COPY, NULL)));
    return fiber_offload(fill_now, (int[]){memory, changes});
}

static int read_out(Sandbox *sandbox, CaptureFlags flags, const Folder *draft, const Files *files,
                    int changes, Error *err) {
    Machine *machine = &sandbox->machine;
    _cleanup_(vm_view_close) VmProcFiles view = {-1, -1, -1};
    if (!machine->driver->has_dirty_log)
        TRY(machine_view(machine, &view, err));
    TRY(sandbox_freeze(sandbox, flags & CAPTURE_FLUSHES ? FLUSH_TIME : 0, err));
    FAILURE_POINT("capture.frozen");
    TRY(machine->driver->capture(&machine->vm, &view, changes, err));
    FAILURE_POINT("capture.memory_read");
    return flags & CAPTURE_STAYS_FROZEN ? 0
                                        : part_copy(draft, PART_DISK, layers_of(files->of[PART_DISK]), err);
}

int capture_take(Sandbox *sandbox, CaptureFlags flags, const Folder *draft, Capture *capture, Error *err) {
    if (sandbox->spec.is_builder)
        return fail(err, -EINVAL,
                    "this sandbox belongs to a template's build, and cannot be saved; wait for the template");
    const int *own = capture->files.of;
    TRY(files_open(&sandbox->folder, &capture->files, err));
    _close_ int changes = TRY(part_open(&sandbox->folder, PART_CHANGES, err));
    int r = prepare_changes(sandbox, own[PART_MEMORY], changes);
    if (r < 0)
        return fail_code(err, r, "cannot save the sandbox in %s", home_path());

    r = read_out(sandbox, flags, draft, &capture->files, changes, err);
    bool is_whole = folder_has(&sandbox->folder, PART_FULL_COPY);
    if (!is_whole && !sandbox->machine.driver->has_dirty_log)
        capture->scratch = fd_take(&changes);
    if (r < 0 && capture->scratch >= 0)
        fiber_offload(empty_now, &capture->scratch); /* frees the space before the guest runs again */
    if (sandbox->state == SANDBOX_RUNNING && !(flags & CAPTURE_STAYS_FROZEN)) {
        TRY(sandbox_thaw(sandbox, err));
        capture->pause = clock_now() - sandbox->frozen_at;
    }
    TRY(r);

    if (!(flags & CAPTURE_STAYS_FROZEN))
        capture->disk = TRY(part_open(draft, PART_DISK, err));
    const VmSize *size = &sandbox->spec.size;
    capture->parts[SAVE_DISK] = (Layers){capture->disk >= 0 ? capture->disk : own[PART_DISK], -1, size->disk};
    capture->parts[SAVE_STATE] = layers_of(own[PART_CAPTURE]);
    capture->parts[SAVE_MEMORY] = (Layers){is_whole ? -1 : own[PART_MEMORY], own[PART_CHANGES], size->memory};
    return 0;
}

void capture_close(Capture *capture) {
    if (capture->scratch >= 0)
        fiber_offload(empty_now, &capture->scratch);
    fd_close(&capture->scratch);
    fd_close(&capture->disk);
    files_close(&capture->files);
}
