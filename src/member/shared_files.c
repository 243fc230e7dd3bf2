#include "member/shared_files.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/peer.h"
#include "store/checkpoints.h"
#include "store/save.h"

#define DELETION_POLL (10 * MSEC)

static int add_if_present(const Folder *folder, const char *name, SharedFiles *files) {
    SharedFile file = {.file = open_at(AT_FDCWD, folder_at("%s/%s", folder->path, name).path, O_RDONLY, 0)};
    STR_COPY(file.name, str_from(name));
    if (file.file >= 0)
        ARRAY_PUSH(files, file);
    return file.file == -ENOENT ? 0 : MIN(file.file, 0);
}

static int open_all(const Folder *folder, SharedFiles *ret) {
    static const Part parts[] = {PART_IMAGE_SAVE, PART_NAMES, PART_COOKIES, PART_AHEAD, PART_SAVE};
    _strv_ Strv checkpoints = {};
    TRY(checkpoints_list_paths(folder, &checkpoints));
    FOR_EACH_OF(path, checkpoints.items, checkpoints.count)
        TRY(is_shared_file_name(str_from(*path)) ? add_if_present(folder, *path, ret) : 0);
    FOR_EACH(part, parts)
        TRY(add_if_present(folder, part_names[*part], ret));
    return 0;
}

/* A file that was left out would be taken to have been deleted. */
int shared_files_open(const Folder *folder, SharedFiles *ret, Error *err) {
    int r = open_all(folder, ret);
    return r < 0 ? fail_code(err, r, "cannot read %s/%s", home_path(), folder->path) : 0;
}

void shared_files_close(SharedFiles *files) {
    ARRAY_FOR_EACH(file, files)
        fd_close(&file->file);
    free(files->items);
}

json_t *shared_file_version(const SharedFile *file) {
    struct stat status = {};
    fstat(file->file, &status);
    return json_sprintf("%ju %jd %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                        (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

typedef struct {
    int file;
    Buf content;
} FileRead;

static int read_now(void *argument) {
    FileRead *job = argument;
    return read_all(job->file, PEER_MAX_BYTES / 2, &job->content);
}

int shared_file_add(const SharedFile *file, json_t *list, Buf *bytes, Error *err) {
    FileRead job = {file->file};
    int r = fiber_offload(read_now, &job);
    if (r == 0)
        file_list_add(list, bytes, file->name, buf_str(&job.content));
    buf_free(&job.content);
    return r < 0 ? fail_code(err, r, "cannot read a file \"%s\" in %s", file->name, home_path()) : 0;
}

typedef ARRAY_OF(ObjectId) ObjectIds;

static void object_ids_free(ObjectIds *ids) {
    free(ids->items);
}

/* The collector may be giving up an earlier claim, and has to have finished with that. */
static int hold_objects(Str content, Hold *hold, ObjectIds *ids, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    TRY(save_parse(content, &save, err));
    ARRAY_FOR_EACH(use, &save.objects) {
        while (!hold_add(hold, &use->id))
            TRY(fiber_sleep(DELETION_POLL));
        ARRAY_PUSH(ids, use->id);
    }
    return 0;
}

typedef struct {
    const json_t *list;
    Str bytes;
    const Folder *draft;
} FilesWrite;

static int write_now(void *argument) {
    const FilesWrite *job = argument;
    for (size_t i = 0; i < json_array_size(job->list); i++) {
        const json_t *entry = json_array_get(job->list, i);
        Str name = str_from(json_text(entry, "name")), content, folder, rest;
        TRY(file_list_read(entry, job->bytes, &content, NULL));
        if (str_cut(name, '/', &folder, &rest))
            TRY(make_folder(AT_FDCWD, folder_at("%s/%.*s", job->draft->path, STR_ARG(folder)).path, 0700));
        TRY(write_file_atomically(folder_at("%s/%s", job->draft->path, name.ptr).path, content, 0600));
    }
    return 0;
}

int shared_files_write(const json_t *list, Str bytes, Hold *hold, const Folder *draft, Error *err) {
    _cleanup_(object_ids_free) ObjectIds ids = {};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        Str content;
        TRY(file_list_read(entry, bytes, &content, err));

        /* A save that is damaged keeps nothing, and is reported to whoever uses it. */
        if (is_shared_save_name(str_from(json_text(entry, "name"))))
            TRY(hold_objects(content, hold, &ids, NULL) == -ECANCELED ? -ECANCELED : 0);
    }
    TRY(objects_claim(ids.items, ids.count, err));
    int r = fiber_offload(write_now, &(FilesWrite){list, bytes, draft});
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
}
