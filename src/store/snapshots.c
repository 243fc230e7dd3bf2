#include "store/snapshots.h"

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

enum {
    MAX_SNAPSHOTS = 32
};

static Folder folder_of(const char *key) {
    return folder_at(HOME_SNAPSHOTS "/%s", key);
}

int snapshot_open(const SnapshotKey *key, Files *ret, Error *err) {
    Folder folder = folder_of(key->text);
    if (!folder_has(&folder, PART_DISK) || !folder_has(&folder, PART_MEMORY) ||
        !folder_has(&folder, PART_STATE))
        return fail(err, -ENOENT, "the template's snapshot has just been removed; try again");
    utimensat(AT_FDCWD, folder.path, NULL, 0); /* its last use */
    return files_open(&folder, ret, err);
}

static void discard(const char *key) {
    Folder folder = folder_of(key);
    folder_remove(&folder, NULL);
}

static void discard_least_used(void) {
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, HOME_SNAPSHOTS);
    if (list_folder(folder, ".", &names) < 0 || names.count <= MAX_SNAPSHOTS)
        return;

    const char *oldest = NULL;
    time_t oldest_use = INT64_MAX;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if (fstatat(folder, names.items[i], &status, 0) == 0 && status.st_mtime < oldest_use) {
            oldest_use = status.st_mtime;
            oldest = names.items[i];
        }
    }
    if (oldest)
        discard(oldest);
}

int snapshot_commit(const SnapshotKey *key, const Folder *draft, Error *err) {
    Folder folder = folder_of(key->text);
    TRY(folder_commit(draft, &folder, err));
    discard_least_used();
    return 0;
}

void snapshot_discard(const SnapshotKey *key, const Files *opened) {
    _files_ Files present = FILES_CLOSED;
    struct stat ours, theirs;
    if (snapshot_open(key, &present, NULL) == 0 && fstat(opened->of[PART_STATE], &ours) == 0 &&
        fstat(present.of[PART_STATE], &theirs) == 0 && ours.st_ino == theirs.st_ino)
        discard(key->text);
}

void snapshots_discard(const char *prefix) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, HOME_SNAPSHOTS, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0)
            discard(names.items[i]);
}
