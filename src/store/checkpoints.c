#include "store/checkpoints.h"

#include <stdio.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/collector.h"
#include "store/layout.h"

static Folder folder_of(const Folder *sandbox) {
    return folder_at("%s/" CHECKPOINTS_FOLDER, sandbox->path);
}

int no_such_checkpoint(const char *id, Error *err) {
    return fail(err, -ENOENT, "the sandbox has no checkpoint \"%.100s\"; `airlock checkpoints` lists them",
                id);
}

static int find(const Folder *sandbox, const char *id, Folder *ret, Error *err) {
    *ret = folder_at("%s/%.32s", folder_of(sandbox).path, id);
    if (!str_is_word(str_from(id), "") || !path_exists(ret->path))
        return no_such_checkpoint(id, err);
    return 0;
}

int checkpoint_open(const Folder *sandbox, const char *id, Save *ret, Error *err) {
    Folder file;
    TRY(find(sandbox, id, &file, err));
    _free_ char *name = xasprintf("the checkpoint %s", id);
    return save_open(open_at(AT_FDCWD, file.path, O_RDONLY, 0), name, ret, err);
}

json_t *checkpoint_describe(const char *id, const Save *save) {
    const json_t *manifest = save->manifest;
    if (!manifest) {
        struct stat status = {};
        fstat(save->file, &status);
        return json_pack("{ss, ss, sb}", "id", id, "created",
                         timestamp_of((usec_t)status.st_mtime * SEC).text, "damaged", true);
    }
    return json_pack(
        "{ss, ss, sb, sb, sI, sI, sO*, sO*}", "id", id, "created", json_text(manifest, "created"),
        "automatic", streq(json_text(manifest, "kind"), "automatic"), "encrypted",
        json_is_true(json_object_get(manifest, "encrypted")), "memory_bytes",
        (json_int_t)save->lengths[SAVE_MEMORY] + (json_int_t)save->lengths[SAVE_STATE], "disk_bytes",
        (json_int_t)save->lengths[SAVE_DISK], "paused_seconds", json_object_get(manifest, "paused_seconds"),
        "platform", json_object_get(manifest, "platform"));
}

/* Ids increase with time, so sorting by name puts the oldest first. */
int checkpoints_list(const Folder *sandbox, json_t **ret, Error *err) {
    _strv_ Strv ids = {};
    Folder folder = folder_of(sandbox);
    int r = list_folder(AT_FDCWD, folder.path, &ids);
    if (r < 0 && r != -ENOENT)
        return fail_code(err, r, "cannot read %s/%s", home_path(), folder.path);
    *ret = json_array();
    for (size_t i = 0; i < ids.count; i++) {
        _save_ Save save = SAVE_CLOSED;
        if (checkpoint_open(sandbox, ids.items[i], &save, NULL) != -ENOENT)
            json_array_append_new(*ret, checkpoint_describe(ids.items[i], &save));
    }
    return 0;
}

int checkpoints_list_paths(const Folder *sandbox, Strv *paths) {
    _strv_ Strv ids = {};
    int r = list_folder(AT_FDCWD, folder_of(sandbox).path, &ids);
    FOR_EACH_OF(id, ids.items, ids.count)
        strv_addf(paths, CHECKPOINTS_FOLDER "/%s", *id);
    return r == -ENOENT ? 0 : r;
}

int checkpoint_add(const Folder *sandbox, const char *id, const Folder *draft, Error *err) {
    Folder folder = folder_of(sandbox), from = part_path(draft, PART_SAVE);
    _close_ int checkpoints = TRY(folder_open(&folder, err));
    if (renameat(AT_FDCWD, from.path, checkpoints, id) < 0)
        return fail_errno(err, "cannot write %s/%s", home_path(), folder.path);
    return folder_flush(&folder, err);
}

int checkpoint_remove(const Folder *sandbox, const char *id, Error *err) {
    Folder file;
    TRY(find(sandbox, id, &file, err));
    TRY(folder_remove(&file, err));
    collector_request();
    return 0;
}

static uint64_t size_of(const Folder *folder, const char *name, json_t *counted) {
    struct stat status;
    Folder file = folder_at("%s/%s", folder->path, name);
    return stat(file.path, &status) < 0
               ? 0
               : (uint64_t)status.st_size + save_measure_objects(AT_FDCWD, file.path, counted);
}

typedef struct {
    const Folder *sandbox;
    SavesSize size;
} SizeJob;

static int measure_now(void *argument) {
    SizeJob *job = argument;
    json_auto_t *counted = json_object();
    _strv_ Strv ids = {};
    Folder folder = folder_of(job->sandbox);
    list_folder(AT_FDCWD, folder.path, &ids);
    for (size_t i = 0; i < ids.count; i++)
        job->size.checkpoints += size_of(&folder, ids.items[i], counted);
    job->size.suspension = size_of(job->sandbox, part_names[PART_SAVE], counted);
    return 0;
}

bool has_saves(const Folder *sandbox) {
    _strv_ Strv ids = {};
    list_folder(AT_FDCWD, folder_of(sandbox).path, &ids);
    return ids.count > 0 || folder_has(sandbox, PART_SAVE);
}

SavesSize saves_size(const Folder *sandbox) {
    SizeJob job = {sandbox};
    if (has_saves(sandbox))
        fiber_offload(measure_now, &job);
    return job.size;
}
