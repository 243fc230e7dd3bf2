#include "store/old_saves.h"

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/layout.h"
#include "store/save.h"

/* Fails if the list may be incomplete. */
static int list_saves(const Folder *folder, Strv *paths) {
    const Folder checkpoints = folder_at("%s/" CHECKPOINTS_FOLDER, folder->path);
    _strv_ Strv ids = {};
    int r = list_folder(AT_FDCWD, checkpoints.path, &ids);
    STRV_ADD(paths, part_path(folder, PART_SAVE).path);
    FOR_EACH_OF(id, ids.items, ids.count)
        strv_addf(paths, "%s/%s", checkpoints.path, *id);
    return r == -ENOENT ? 0 : r;
}

static int version_at(const char *path) {
    _close_ int file = TRY(open_at(AT_FDCWD, path, O_RDONLY, 0));
    return save_read_version(file);
}

static bool has_bases(const Folder *folder) {
    return folder_has(folder, PART_BASE_DISK) || folder_has(folder, PART_BASE_MEMORY);
}

void old_saves_list(const Folder *folder, Strv *paths) {
    _strv_ Strv all = {};
    if (has_bases(folder))
        list_saves(folder, &all);
    FOR_EACH_OF(path, all.items, all.count)
        if (version_at(*path) == 1)
            STRV_ADD(paths, *path);
}

static int replace_now(void *argument) {
    const char *const *paths = argument;
    return rename_durably(paths[0], paths[1]);
}

int old_save_replace(const char *path, const Folder *draft, Error *err) {
    const Folder save = part_path(draft, PART_SAVE);
    int r = fiber_offload(replace_now, (const char *[]){save.path, path});
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), path) : 0;
}

/* A save that cannot be read counts as old, since a good copy of it may be put back. */
static bool may_need_bases(const Folder *folder) {
    _strv_ Strv paths = {};
    STRV_ADD(&paths, part_path(folder, PART_RESUMED).path);
    if (list_saves(folder, &paths) < 0)
        return true;
    FOR_EACH_OF(path, paths.items, paths.count) {
        int version = version_at(*path);
        if (version != -ENOENT && version <= 1)
            return true;
    }
    return false;
}

/* The flush keeps a power cut from bringing back a deleted save without its bases. */
void old_saves_drop_bases(const Folder *folder) {
    const Folder checkpoints = folder_at("%s/" CHECKPOINTS_FOLDER, folder->path);
    if (!has_bases(folder) || may_need_bases(folder) ||
        folder_flush(path_exists(checkpoints.path) ? &checkpoints : folder, NULL) < 0)
        return;
    part_remove(folder, PART_BASE_DISK, NULL);
    part_remove(folder, PART_BASE_MEMORY, NULL);
}
