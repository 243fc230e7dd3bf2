#include "store/snapshots.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "image/filesystem.h"
#include "store/sandboxes.h"

#define DRAFTS HOME_STATE "/drafts"

enum {
    MAX_SNAPSHOTS = 16
};

static int open_files(int folder, int flags, Snapshot *ret) {
    _snapshot_ Snapshot snapshot = SNAPSHOT_CLOSED;
    snapshot.disk = TRY(open_at(folder, "disk", flags, 0600));
    snapshot.memory = TRY(open_at(folder, "memory", flags, 0600));
    snapshot.state = TRY(open_at(folder, "state", flags, 0600));
    *ret = snapshot;
    snapshot = SNAPSHOT_CLOSED;
    return 0;
}

int snapshot_open(const SnapshotKey *key, Snapshot *ret) {
    _free_ char *path = xasprintf(HOME_SNAPSHOTS "/%s", key->text);
    _close_ int folder = TRY(open_folder(AT_FDCWD, path));
    futimens(folder, NULL); /* its last use */
    return open_files(folder, O_RDONLY, ret);
}

void snapshot_close(Snapshot *snapshot) {
    fd_close(&snapshot->disk);
    fd_close(&snapshot->memory);
    fd_close(&snapshot->state);
}

static void discard(const SnapshotKey *key) {
    _free_ char *path = xasprintf(HOME_SNAPSHOTS "/%s", key->text);
    store_remove_tree(path, NULL);
}

static int create_files(const char *path, uint64_t memory, Snapshot *ret) {
    TRY(make_folder(AT_FDCWD, HOME_SNAPSHOTS, 0700));
    TRY(make_folder(AT_FDCWD, DRAFTS, 0700));
    TRY(make_folder(AT_FDCWD, path, 0700));
    _close_ int folder = TRY(open_folder(AT_FDCWD, path));
    TRY(open_files(folder, O_RDWR | O_CREAT, ret));
    return ftruncate(ret->memory, (off_t)memory) < 0 ? negative_errno() : 0;
}

int snapshot_draft(const SnapshotKey *key, uint64_t memory, uint64_t disk, Snapshot *ret, Error *err) {
    _free_ char *path = xasprintf(DRAFTS "/%s", key->text), *disk_path = xasprintf("%s/disk", path);
    snapshot_discard_draft(key);
    discard(key);
    int r = create_files(path, memory, ret);
    if (r < 0)
        return fail_code(err, r, "cannot make a snapshot in %s", home_path());
    return filesystem_make_disk(disk_path, disk, err);
}

static void discard_least_used(void) {
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, HOME_SNAPSHOTS);
    if (list_folder(folder, ".", &names) < 0 || names.count <= MAX_SNAPSHOTS)
        return;

    SnapshotKey oldest = {};
    time_t oldest_use = INT64_MAX;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if (fstatat(folder, names.items[i], &status, 0) == 0 && status.st_mtime < oldest_use) {
            oldest_use = status.st_mtime;
            STR_COPY(oldest.text, str_from(names.items[i]));
        }
    }
    if (oldest.text[0])
        discard(&oldest);
}

typedef struct {
    const Snapshot *files;
    char *from, *to;
} Commit;

static int commit_now(void *argument) {
    const Commit *commit = argument;
    const int fds[] = {commit->files->disk, commit->files->memory, commit->files->state};
    FOR_EACH(fd, fds)
        if (fchmod(*fd, 0444) < 0 || fsync(*fd) < 0)
            return negative_errno();
    return rename_durably(commit->from, commit->to);
}

int snapshot_commit(const SnapshotKey *key, const Snapshot *draft, Error *err) {
    _free_ char *from = xasprintf(DRAFTS "/%s", key->text), *to = xasprintf(HOME_SNAPSHOTS "/%s", key->text);
    int r = fiber_offload(commit_now, &(Commit){draft, from, to});
    if (r < 0)
        return fail_code(err, r, "cannot store the snapshot in %s", home_path());
    discard_least_used();
    return 0;
}

void snapshot_discard(const SnapshotKey *key, const Snapshot *opened) {
    _free_ char *path = xasprintf(HOME_SNAPSHOTS "/%s/state", key->text);
    struct stat ours, current;
    if (fstat(opened->state, &ours) == 0 && stat(path, &current) == 0 && ours.st_ino == current.st_ino)
        discard(key);
}

void snapshot_discard_draft(const SnapshotKey *key) {
    _free_ char *path = xasprintf(DRAFTS "/%s", key->text);
    store_remove_tree(path, NULL);
}

void snapshots_discard_drafts(void) {
    store_remove_tree(DRAFTS, NULL);
}
