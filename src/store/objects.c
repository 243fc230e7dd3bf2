#include "store/objects.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/memfd.h"
#include "store/layout.h"
#include "store/remote_objects.h"
#include "store/space.h"
#include "store/sparse.h"

static bool is_remote, is_exporting;

/* The store that this home once used, if config.yaml now names none. */
static char dropped_store[sizeof(((OwnerRecord *)NULL)->store)];

int objects_open(const Config *config, Error *err) {
    OwnerRecord record;
    TRY(owner_record_load(&record, err));
    is_remote = config->store.location;
    STR_COPY(dropped_store, str_from(is_remote ? "" : record.store));
    if (is_remote)
        remote_open(&config->store, &record);
    return 0;
}

void objects_close(void) {
    remote_close();
}

bool objects_are_remote(void) {
    return is_remote;
}

bool objects_are_for_store(void) {
    return is_remote || is_exporting;
}

void objects_begin_export(void) {
    is_exporting = true;
}

bool objects_are_moving(void) {
    return remote_is_moving();
}

typedef struct {
    char text[2 * OBJECT_ID_SIZE + 1];
} Name;

static Name name_of(const ObjectId *id) {
    Name name;
    hex_encode((Str){(const char *)id->bytes, OBJECT_ID_SIZE}, name.text);
    return name;
}

bool object_is_owned(const ObjectId *id) {
    Name name = name_of(id);
    ObjectPlace place = object_place(name.text);
    if (is_remote && place == OBJECT_IN_HOME)
        return !object_is_shared(name.text);
    return place == OBJECT_IN_HOME || (place == OBJECT_IN_STORE && !*dropped_store);
}

bool object_id_parse(const char *name, ObjectId *ret) {
    if (!is_object_name(str_from(name)))
        return false;
    for (size_t i = 0; i < OBJECT_ID_SIZE; i++)
        ret->bytes[i] = (uint8_t)(hex_digit(name[2 * i]) * 16 + hex_digit(name[2 * i + 1]));
    return true;
}

static void add_ids(const Strv *names, ObjectId *ids, size_t *count) {
    FOR_EACH_OF(name, names->items, names->count)
        *count += object_id_parse(*name, ids + *count);
}

int objects_list_owned(ObjectId **ret, size_t *count) {
    _object_files_ ObjectFiles files = {};
    TRY(object_files_list(&files));
    *ret = xcalloc(files.in_home.count + files.in_store.count + 1, sizeof(ObjectId));
    *count = 0;
    add_ids(&files.in_home, *ret, count);
    if (!*dropped_store)
        add_ids(&files.in_store, *ret, count);
    return 0;
}

typedef struct {
    Folder path;
    int file;
    Str bytes;
    uint64_t offset;
} Job;

static int put_now(void *argument) {
    const Job *job = argument;
    _cleanup_(mapping_free) Str bytes = {};
    TRY(memfd_map(job->file, &bytes));
    _close_ int fd = TRY(open_at(AT_FDCWD, job->path.path, O_WRONLY | O_CREAT | O_EXCL, 0600));
    int r = disk_reserve_check(fd, bytes.len)
                ?: write_all(fd, bytes) ?: sync_path(job->path.path) ?: sync_path(STATE_OBJECTS);
    if (r < 0)
        unlink(job->path.path);
    return r;
}

/* Freeing the pages of a file in memory takes too long for the event loop. */
static int close_now(void *file) {
    fd_close(file);
    return 0;
}

int object_put_file(const ObjectId *id, int file, Error *err) {
    _close_ int owned = file;
    Name name = name_of(id);
    int r = is_remote ? remote_put(name.text, file, err)
                      : fiber_offload(put_now, &(Job){object_path(name.text, ""), file});
    fiber_offload(close_now, &owned);
    return r < 0 && !is_remote ? fail_code(err, r, "cannot write to %s/" STATE_OBJECTS, home_path()) : r;
}

static int copy_to_file(void *bytes) {
    return memfd_create_readonly("object", *(const Str *)bytes);
}

int object_put(const ObjectId *id, Str bytes, Error *err) {
    int file = fiber_offload(copy_to_file, &bytes);
    return file < 0 ? fail_code(err, file, "cannot copy an object into memory")
                    : object_put_file(id, file, err);
}

/* Returns a descriptor, or -ENOENT if the object is not in the home. `offset` is how long it must be. */
static int open_now(void *argument) {
    const Job *job = argument;
    _close_ int fd = TRY(open_at(AT_FDCWD, job->path.path, O_RDONLY, 0));
    uint64_t size = layers_of(fd).size;
    return size == 0 ? -ENOENT : size < job->offset ? -ENODATA : fd_take(&fd);
}

static int refuse_dropped_store(Error *err) {
    return fail(err, ERR_UNAVAILABLE,
                "it is in the store %s, which config.yaml no longer names; put `store` back, and run "
                "`airlock shutdown`",
                dropped_store);
}

int object_open(const ObjectId *id, uint64_t offset, size_t length, ObjectRange *ret, Error *err) {
    Name name = name_of(id);
    Job job = {object_path(name.text, ""), .offset = offset + length};
    bool can_exist = offset <= MAX_OBJECT_SIZE && length <= MAX_OBJECT_SIZE - offset;
    int r = can_exist ? fiber_offload(open_now, &job) : -ENODATA;
    if (r == -ENOENT && is_remote) {
        *ret = (ObjectRange){TRY(remote_fetch(name.text, offset, length, err)), offset};
        return 0;
    }
    if (r == -ENOENT && *dropped_store)
        return refuse_dropped_store(err);
    if (r == -ENOENT || r == -ENODATA)
        return fail(err, ERR_DAMAGED, "%s/%s is missing or cut off", home_path(), job.path.path);
    if (r < 0)
        return fail_code(err, r, "cannot read %s/%s", home_path(), job.path.path);
    *ret = (ObjectRange){r};
    return 0;
}

static int read_now(void *argument) {
    const Job *job = argument;
    return read_all_at(job->file, (char *)job->bytes.ptr, job->bytes.len, job->offset);
}

int object_get(const ObjectId *id, uint64_t offset, size_t length, void *out, Error *err) {
    ObjectRange range;
    if (length == 0)
        return 0;
    TRY(object_open(id, offset, length, &range, err));
    int r = fiber_offload(read_now, &(Job){.file = range.file, {out, length}, offset - range.origin});
    close(range.file);
    return r < 0 ? fail_code(err, r, "cannot read the object %s", name_of(id).text) : 0;
}

int object_publish(const ObjectId *id, Error *err) {
    Name name = name_of(id);
    return is_remote ? remote_publish(name.text, err) : 0;
}

int object_remove(const ObjectId *id, Error *err) {
    Name name = name_of(id);
    if (is_remote)
        return remote_remove(name.text, err);
    if (*dropped_store && object_place(name.text) == OBJECT_IN_STORE)
        return refuse_dropped_store(err);
    int r = fiber_offload(object_forget, name.text);
    return r < 0 ? fail_code(err, r, "cannot remove from %s/" STATE_OBJECTS, home_path()) : 0;
}

int objects_claim(const ObjectId *ids, size_t count, Error *err) {
    _strv_ Strv names = {};
    FOR_EACH_OF(id, ids, count)
        if (!object_is_owned(id))
            STRV_ADD(&names, name_of(id).text);
    return names.count > 0 ? remote_claim(&names, err) : 0;
}

static int stop_sharing(void *unused) {
    _object_files_ ObjectFiles files = {};
    TRY(object_files_list(&files));
    FOR_EACH_OF(name, files.shared.items, files.shared.count)
        TRY(object_file_remove(*name, OBJECT_SHARED));
    return sync_path(STATE_OBJECTS);
}

int objects_take_over(Error *err) {
    TRY(is_remote ? remote_take_over(err) : 0);
    int r = fiber_offload(stop_sharing, NULL);
    return r < 0 ? fail_code(err, r, "cannot write to %s/" STATE_OBJECTS, home_path()) : 0;
}

int objects_check(Error *err) {
    if (is_remote)
        return remote_check(err);
    return fail(
        err, -ENOENT,
        "the server was started without a store; set `store` in config.yaml, and run `airlock shutdown`");
}
