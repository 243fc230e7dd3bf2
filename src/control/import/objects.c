#include "control/import/objects.h"

#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "protocol/home_export.h"
#include "store/object_files.h"
#include "store/pieces.h"

typedef struct {
    const Mover *home, *fleet;
    json_t *objects;
} Copy;

/* An empty file stands for an object in the store. The server owns the path, so no link is followed. */
static int open_source(const Copy *copy, const char *name, uint64_t size, Error *err) {
    _close_ int file = open_beneath(AT_FDCWD, object_path(name, "").path, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size == size)
        return fd_take(&file);
    return copy->home->location ? mover_read(copy->home, name, 0, size, err) : -ENODATA;
}

static int copy_one(void *context, size_t index, PieceBuffers *unused, Error *err) {
    const Copy *copy = context;
    const json_t *object = json_array_get(copy->objects, index);
    const char *name = json_text(object, "name");
    uint64_t size = json_u64(object, "size");
    _close_ int last_byte = mover_read(copy->fleet, name, size - 1, 1, err);
    if (last_byte != -ENODATA)
        return MIN(last_byte, 0);
    _close_ int file = open_source(copy, name, size, err);
    if (file == -ENODATA)
        return fail(err, ERR_DAMAGED,
                    "the object %s of %s is missing or cut off; check `store` in %s/" HOME_CONFIG
                    ", or remove what uses it",
                    name, json_text(object, "user"), home_path());
    return mover_write(copy->fleet, name, TRY(file), err);
}

/* The seal stops only this home from deleting objects, and not the one that it was copied from. */
static int check_object(const Copy *copy, const json_t *object, Error *err) {
    TRY(is_object_name(json_str(json_object_get(object, "name"))) && json_u64(object, "size") > 0 ? 0
                                                                                                  : -EBADMSG);
    if (!json_flag(object, "is_owned") && copy->home->location &&
        streq(copy->home->location, copy->fleet->location))
        return fail(
            err, -EBUSY,
            "%s has objects in %s that belong to the home that this one was copied from; give the fleet "
            "a store with another prefix",
            json_text(object, "user"), copy->fleet->location);
    return 0;
}

int objects_copy(Str records, const Mover *home, const Mover *fleet, Error *err) {
    json_auto_t *objects = json_array();
    Copy copy = {home, fleet, objects};
    uint64_t bytes = 0;
    for (;;) {
        json_auto_t *fields = NULL;
        if (!TRY(home_export_next(&records, &fields, &(Str){}, err)))
            break;
        if (!streq(json_text(fields, "kind"), "object"))
            continue;
        TRY(check_object(&copy, fields, err));
        bytes += json_u64(fields, "size");
        json_array_append(objects, fields);
    }
    log_line("putting %zu objects (%ju MiB) in %s", json_array_size(objects), (uintmax_t)(bytes / MIB),
             fleet->location);
    return transfer_each(json_array_size(objects), copy_one, &copy, err);
}
