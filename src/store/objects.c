#include "store/objects.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/folder.h"
#include "store/layout.h"
#include "store/space.h"

int objects_open(const Config *config, Error *err) {
    int r = make_folder(AT_FDCWD, STATE_OBJECTS, 0700);
    return r < 0 ? fail_code(err, r, "cannot make %s/" STATE_OBJECTS, home_path()) : 0;
}

void objects_close(void) {
}

bool objects_are_remote(void) {
    return false;
}

static Folder path_of(const ObjectId *id) {
    char name[2 * OBJECT_ID_SIZE + 1];
    hex_encode((Str){(const char *)id->bytes, OBJECT_ID_SIZE}, name);
    return folder_at(STATE_OBJECTS "/%s", name);
}

bool object_is_owned(const ObjectId *id) {
    return path_exists(path_of(id).path);
}

static bool parse_id(const char *name, ObjectId *ret) {
    if (strlen(name) != 2 * sizeof(*ret) || name[strspn(name, "0123456789abcdef")])
        return false;
    for (size_t i = 0; i < OBJECT_ID_SIZE; i++)
        ret->bytes[i] = (uint8_t)(hex_digit(name[2 * i]) << 4 | hex_digit(name[2 * i + 1]));
    return true;
}

int objects_list_owned(ObjectId **ret, size_t *count) {
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, STATE_OBJECTS, &names));
    *ret = xcalloc(names.count + 1, sizeof(ObjectId));
    *count = 0;
    for (size_t i = 0; i < names.count; i++)
        *count += parse_id(names.items[i], *ret + *count);
    return 0;
}

typedef struct {
    Folder file;
    Str bytes;
    uint64_t offset;
} Job;

static int put_now(void *argument) {
    const Job *job = argument;
    _close_ int fd = TRY(open_at(AT_FDCWD, job->file.path, O_WRONLY | O_CREAT | O_EXCL, 0600));
    int r = disk_reserve_check(fd, job->bytes.len)
                ?: write_all(fd, job->bytes) ?: sync_path(job->file.path) ?: sync_path(STATE_OBJECTS);
    if (r < 0)
        unlink(job->file.path);
    return r;
}

int object_put(const ObjectId *id, Str bytes, Error *err) {
    int r = fiber_offload(put_now, &(Job){path_of(id), bytes});
    return r < 0 ? fail_code(err, r, "cannot write to %s/" STATE_OBJECTS, home_path()) : 0;
}

static int get_now(void *argument) {
    const Job *job = argument;
    _close_ int fd = TRY(open_at(AT_FDCWD, job->file.path, O_RDONLY, 0));
    return read_all_at(fd, (char *)job->bytes.ptr, job->bytes.len, job->offset);
}

int object_get(const ObjectId *id, uint64_t offset, size_t length, void *out, Error *err) {
    Job job = {path_of(id), {out, length}, offset};
    int r = fiber_offload(get_now, &job);
    if (r == -ENOENT || r == -ENODATA)
        return fail(err, ERR_DAMAGED, "%s/%s is missing or cut off", home_path(), job.file.path);
    return r < 0 ? fail_code(err, r, "cannot read %s/%s", home_path(), job.file.path) : 0;
}

int object_publish(const ObjectId *id, Error *err) {
    return 0;
}

int object_remove(const ObjectId *id, Error *err) {
    Folder file = path_of(id);
    return folder_remove(&file, err);
}
