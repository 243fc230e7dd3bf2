#include "store/object_files.h"

#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "store/layout.h"

#define RECORD_PATH STATE_OBJECTS "/" OWNER_RECORD

enum {
    RECORD_VERSION = 1,
    MAX_RECORD = 16 * KIB,
    NAME_LENGTH = 32,
};

bool is_object_name(Str name) {
    for (size_t i = 0; i < name.len; i++)
        if (hex_digit(name.ptr[i]) < 0 || to_lower(name.ptr[i]) != name.ptr[i])
            return false;
    return name.len == NAME_LENGTH;
}

Folder object_path(const char *name, const char *suffix) {
    return folder_at(STATE_OBJECTS "/%s%s", name, suffix);
}

ObjectPlace object_place(const char *name) {
    struct stat status;
    if (stat(object_path(name, "").path, &status) < 0)
        return OBJECT_NOT_OWNED;
    return status.st_size > 0 ? OBJECT_IN_HOME : OBJECT_IN_STORE;
}

int object_file_touch(const char *name, const char *suffix) {
    _close_ int fd = TRY(open_at(AT_FDCWD, object_path(name, suffix).path, O_WRONLY | O_CREAT, 0600));
    return futimens(fd, NULL) < 0 ? negative_errno() : 0;
}

int object_file_remove(const char *name, const char *suffix) {
    return unlink(object_path(name, suffix).path) < 0 && errno != ENOENT ? negative_errno() : 0;
}

bool object_is_shared(const char *name) {
    return path_exists(object_path(name, OBJECT_SHARED).path);
}

int object_forget(void *name) {
    TRY(object_file_remove(name, ""));
    return object_file_remove(name, OBJECT_SHARED);
}

int object_files_list(ObjectFiles *ret) {
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, STATE_OBJECTS, &names));
    FOR_EACH_OF(file, names.items, names.count) {
        Str name = str_head(str_from(*file), NAME_LENGTH);
        if (!is_object_name(name))
            continue;
        const char *suffix = name.ptr + name.len;
        ObjectPlace place = *suffix ? OBJECT_NOT_OWNED : object_place(*file);
        if (place != OBJECT_NOT_OWNED)
            strv_add(place == OBJECT_IN_HOME ? &ret->in_home : &ret->in_store, name);
        else if (streq(suffix, OBJECT_PENDING))
            strv_add(&ret->pending, name);
        else if (streq(suffix, OBJECT_SHARED))
            strv_add(&ret->shared, name);
    }
    return 0;
}

void object_files_free(ObjectFiles *files) {
    strv_free(&files->in_home);
    strv_free(&files->in_store);
    strv_free(&files->pending);
    strv_free(&files->shared);
}

int owner_record_write(const OwnerRecord *record) {
    _buf_ Buf text = {};
    json_auto_t *fields = json_pack("{si, ss, ss, ss}", "version", RECORD_VERSION, "folder", record->folder,
                                    "store", record->store, "label", record->label);
    json_append(&text, fields);
    return write_file_atomically(RECORD_PATH, buf_str(&text), 0600);
}

static int read_record(OwnerRecord *ret, Error *err) {
    _buf_ Buf text = {};
    json_auto_t *fields = NULL;
    *ret = (OwnerRecord){};
    int r = read_file(AT_FDCWD, RECORD_PATH, MAX_RECORD, &text);
    if (r < 0 && r != -ENOENT && r != -EFBIG)
        return fail_code(err, r, "cannot read %s/" RECORD_PATH, home_path());
    if (r < 0 || json_parse_object(buf_str(&text), &fields, NULL) < 0)
        return 0;
    if (json_integer_value(json_object_get(fields, "version")) > RECORD_VERSION)
        return fail(err, -EPROTO, "%s/" RECORD_PATH " was written by a newer Airlock; upgrade this one",
                    home_path());
    STR_COPY(ret->folder, str_from(json_text(fields, "folder")));
    STR_COPY(ret->store, str_from(json_text(fields, "store")));
    STR_COPY(ret->label, str_from(json_text(fields, "label")));
    return 0;
}

/* A device's number can change at each boot, so it is left out. */
static int identify_folder(OwnerRecord *ret) {
    struct statx status;
    if (statx(AT_FDCWD, STATE_OBJECTS, 0, STATX_INO | STATX_BTIME, &status) < 0)
        return negative_errno();
    struct statx_timestamp born =
        status.stx_mask & STATX_BTIME ? status.stx_btime : (struct statx_timestamp){};
    snprintf(ret->folder, sizeof(ret->folder), "%llu %lld.%09u", (unsigned long long)status.stx_ino,
             (long long)born.tv_sec, born.tv_nsec);
    return 0;
}

static int remove_each(const Strv *names, const char *suffix) {
    FOR_EACH_OF(name, names->items, names->count)
        TRY(object_file_remove(*name, suffix));
    return 0;
}

static int disown(void) {
    _object_files_ ObjectFiles files = {};
    TRY(object_files_list(&files));
    if (files.in_store.count > 0)
        log_line("this home is a copy, so it leaves %zu objects in the store to the original",
                 files.in_store.count);
    TRY(remove_each(&files.in_store, ""));
    TRY(remove_each(&files.pending, OBJECT_PENDING));
    FOR_EACH_OF(name, files.in_home.items, files.in_home.count)
        TRY(object_file_touch(*name, OBJECT_SHARED));
    return sync_path(STATE_OBJECTS);
}

int owner_record_load(OwnerRecord *ret, Error *err) {
    OwnerRecord here = {};
    int r = make_folder(AT_FDCWD, STATE_OBJECTS, 0700) ?: identify_folder(&here);
    if (r < 0)
        return fail_code(err, r, "cannot make %s/" STATE_OBJECTS, home_path());
    TRY(read_record(ret, err));
    if (streq(ret->folder, here.folder))
        return 0;
    if ((r = disown()) < 0)
        return fail_code(err, r, "cannot write to %s/" STATE_OBJECTS, home_path());
    STR_COPY(here.store, str_from(ret->store));
    *ret = here;

    /* A server must start on a full disk. The record is written again before anything goes to a store. */
    owner_record_write(ret);
    return 0;
}
