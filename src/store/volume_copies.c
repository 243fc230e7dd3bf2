#include "store/volume_copies.h"

#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/file_diff.h"
#include "store/layout.h"

Folder volume_copy_folder(const Folder *work, const char *name) {
    return folder_at("%s/" COPIES_FOLDER "/%s", work->path, name);
}

Folder volume_last_folder(const Folder *copy) {
    return folder_at("%s/last", copy->path);
}

static Folder drives_folder(const Folder *work) {
    return folder_at("%s/" DRIVES_FOLDER, work->path);
}

static Folder drive_path(const Folder *work, unsigned drive) {
    return folder_at("%s/" DRIVES_FOLDER "/%u", work->path, drive);
}

int volume_copy_find_drive(const Folder *work, const Folder *copy) {
    struct stat own = part_stat(copy, PART_DISK), found;
    for (unsigned drive = 0; own.st_nlink > 1 && stat(drive_path(work, drive).path, &found) == 0; drive++)
        if (found.st_ino == own.st_ino)
            return (int)drive;
    return -ENOENT;
}

Sha256 volume_copy_state(const Folder *copy) {
    const Folder last = volume_last_folder(copy);
    _close_ int label = part_open_readonly(&last, PART_SAVED_AS);
    Sha256 digest = {};
    return label >= 0 && read_all_at(label, digest.hex, sizeof(digest.hex) - 1, 0) == 0 ? digest : (Sha256){};
}

static int report(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot prepare a volume's drive in %s", home_path()) : result;
}

typedef struct {
    Folder file;
    const Folder *copy;
    uint64_t size;
} DriveJob;

static int replace_drive_file(void *argument) {
    const DriveJob *job = argument;
    if (unlink(job->file.path) < 0 && errno != ENOENT)
        return negative_errno();
    if (job->copy && link(part_path(job->copy, PART_DISK).path, job->file.path) < 0)
        return negative_errno();
    _close_ int file = TRY(open_at(AT_FDCWD, job->file.path, O_RDWR | O_CREAT, 0600));
    return job->size > 0 && ftruncate(file, (off_t)job->size) < 0 ? negative_errno() : fd_take(&file);
}

/* Only deleting a file that has data takes long enough to need a thread. */
int volume_drive_new(const Folder *work, unsigned drive, const Folder *copy, uint64_t size, Error *err) {
    DriveJob job = {drive_path(work, drive), copy, size};
    TRY(report(make_folders(drives_folder(work).path, 0700), err));
    return report(
        path_exists(job.file.path) ? fiber_offload(replace_drive_file, &job) : replace_drive_file(&job), err);
}

int volume_copy_make(const Folder *copy, Error *err) {
    _draft_ Folder draft = {};
    Folder last = volume_last_folder(copy);
    _close_ int source = TRY(report(part_open_readonly(&last, PART_DISK), err));
    TRY(work_draft_new(&draft, err));
    TRY(part_copy(&draft, PART_DISK, layers_of(source), err));
    TRY(part_flush(&draft, PART_DISK, err));
    return part_move(&draft, copy, PART_DISK, err);
}

static int fill_drive_file(void *argument) {
    const DriveJob *job = argument;
    _close_ int source = TRY(part_open_readonly(job->copy, PART_DISK));
    _close_ int file = TRY(open_at(AT_FDCWD, job->file.path, O_RDWR | O_TRUNC, 0));
    Layers content = layers_of(source);
    TRY(layers_flatten(&content, file));

    Folder next = folder_at("%s/next", job->copy->path);
    unlink(next.path);
    if (fsync(file) < 0 || link(job->file.path, next.path) < 0 ||
        rename(next.path, part_path(job->copy, PART_DISK).path) < 0)
        return negative_errno();
    return 0;
}

/* The flush keeps a power cut from bringing back the old file, without the writes that went to the new one.
 */
int volume_copy_move_to_drive(const Folder *work, const Folder *copy, unsigned drive, Error *err) {
    TRY(report(fiber_offload(fill_drive_file, &(DriveJob){drive_path(work, drive), copy}), err));
    return folder_flush(copy, err);
}

static int compare_with_last(void *argument) {
    const Folder *copy = argument, last = volume_last_folder(copy);
    _close_ int before = TRY(part_open_readonly(&last, PART_DISK));
    _close_ int after = TRY(part_open_readonly(copy, PART_DISK));
    _ranges_ Ranges changed = {};
    TRY(file_differences(before, after, &changed));
    return changed.count == 0;
}

bool volume_copy_is_unchanged(const Folder *copy) {
    return fiber_offload(compare_with_last, (void *)copy) > 0;
}
