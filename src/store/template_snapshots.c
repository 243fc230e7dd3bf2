#include "store/template_snapshots.h"

#include <stdio.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "crypto/primitives.h"
#include "store/collector.h"
#include "store/layout.h"

enum {
    MAX_SNAPSHOTS = 32,
    MAX_TENANT_COPIES = 128,
    COPY_MARK = '@',
};

static Folder folder_of(const char *key) {
    return folder_at(WORK_SNAPSHOTS "/%s", key);
}

int snapshot_open(const SnapshotKey *key, Files *ret, Error *err) {
    Folder folder = folder_of(key->text);
    if (!folder_has(&folder, PART_DISK) || !folder_has(&folder, PART_MEMORY) ||
        !folder_has(&folder, PART_STATE) || !folder_has(&folder, PART_MAP))
        return fail(err, -ENOENT, "the template's snapshot has just been removed; try again");
    utimensat(AT_FDCWD, folder.path, NULL, 0); /* records the use, for eviction */
    return files_open(&folder, ret, err);
}

static void discard(const char *key) {
    Folder folder = folder_of(key);
    folder_remove(&folder, NULL);
    collector_request();
}

/* Tenants' copies have a limit of their own, so that they cannot evict the originals, which take a boot to
 * rebuild. */
static void discard_least_used(bool of_copies) {
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, WORK_SNAPSHOTS);
    list_folder(folder, ".", &names);

    const char *oldest = NULL;
    time_t oldest_use = INT64_MAX;
    size_t count = 0;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if ((strchr(names.items[i], COPY_MARK) != NULL) != of_copies)
            continue;
        count++;
        if (fstatat(folder, names.items[i], &status, 0) == 0 && status.st_mtime < oldest_use) {
            oldest_use = status.st_mtime;
            oldest = names.items[i];
        }
    }
    if (oldest && count > (of_copies ? MAX_TENANT_COPIES : MAX_SNAPSHOTS))
        discard(oldest);
}

int snapshot_commit(const SnapshotKey *key, const Folder *draft, Error *err) {
    Folder folder = folder_of(key->text);
    TRY(folder_commit(draft, &folder, err));
    discard_least_used(strchr(key->text, COPY_MARK));
    return 0;
}

/* A tenant's copy hard-links the state of its original, so the inode identifies the boot. */
static bool is_same_boot(const Files *a, const Files *b) {
    struct stat one, other;
    return fstat(a->of[PART_STATE], &one) == 0 && fstat(b->of[PART_STATE], &other) == 0 &&
           one.st_ino == other.st_ino;
}

static int make_copy(const SnapshotKey *key, const Files *original, Error *err) {
    _draft_ Folder draft = {};
    TRY(work_draft_new(&draft, err));
    TRY(part_link(&draft, PART_DISK, original->of[PART_DISK], err));
    TRY(part_link(&draft, PART_STATE, original->of[PART_STATE], err));
    TRY(part_link(&draft, PART_MAP, original->of[PART_MAP], err));
    TRY(part_copy(&draft, PART_MEMORY, layers_of(original->of[PART_MEMORY]), err));
    return snapshot_commit(key, &draft, err);
}

int snapshot_open_for(const SnapshotKey *key, const char *tenant, Files *files, Error *err) {
    static Lock copying; /* so that a burst of creates makes one copy */
    SnapshotKey own;
    snprintf(own.text, sizeof(own.text), "%.96s%c%.24s", key->text, COPY_MARK, sha256(str_from(tenant)).hex);
    _files_ Files original = *files;
    *files = FILES_CLOSED;
    if (snapshot_open(&own, files, NULL) == 0)
        return 0;
    _locked_ Lock *lock = lock_hold(&copying);
    if (snapshot_open(&own, files, NULL) == 0)
        return 0;
    TRY(make_copy(&own, &original, err));
    return snapshot_open(&own, files, err);
}

void snapshot_discard(const SnapshotKey *key, const Files *opened) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, WORK_SNAPSHOTS, &names);
    for (size_t i = 0; i < names.count; i++) {
        _files_ Files present = FILES_CLOSED;
        Folder folder = folder_of(names.items[i]);
        if (strncmp(names.items[i], key->text, strlen(key->text)) == 0 &&
            files_open(&folder, &present, NULL) == 0 && is_same_boot(opened, &present))
            discard(names.items[i]);
    }
}

void snapshots_discard(const char *prefix) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, WORK_SNAPSHOTS, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0)
            discard(names.items[i]);
}
