#include "workspace/applied.h"

#include <pwd.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/sudo.h"
#include "crypto/primitives.h"

#define MAX_FILE (64 * MIB)
#define MAX_RECORD (256 * MIB)
#define RETENTION (90 * DAY)

/* Under sudo they are root's, so that the user's home gets no folder that the user cannot write. */
static char *records_folder(void) {
    const char *state = getenv_nonempty("XDG_STATE_HOME");
    if (state && *state == '/')
        return xasprintf("%s/airlock/applied-1", state);
    const struct passwd *account = sudo_caller() || !getenv_nonempty("HOME") ? getpwuid(geteuid()) : NULL;
    return xasprintf("%s/.local/state/airlock/applied-1", account ? account->pw_dir : getenv("HOME") ?: "/nonexistent");
}

static char *record_path(const char *sandbox, const char *folder) {
    _free_ char *records = records_folder();
    return xasprintf("%s/%s", records, sha256_concat(str_from(sandbox), str_from(folder)).hex);
}

static FileVersion read_version(Reader *reader) {
    unsigned mode = read_u32(reader);
    return (FileVersion){mode, .content = read_blob(reader)};
}

void applied_read(const char *sandbox, const char *folder, Diff *ret) {
    _free_ char *path = record_path(sandbox, folder);
    if (read_file(AT_FDCWD, path, MAX_RECORD, &ret->text) < 0)
        return;
    for (Reader reader = {buf_str(&ret->text)}; reader.rest.len > 0;) {
        Str name = read_blob(&reader);
        FileDiff file = {name.ptr, .before = read_version(&reader)};
        file.after = read_version(&reader);
        if (reader.failed || !str_strip_suffix(&name, STR("\0")))
            return;
        ARRAY_PUSH(&ret->files, file);
    }
}

static void append_version(Buf *record, const FileVersion *version) {
    buf_put_uint(record, version->mode, 4);
    buf_put_blob(record, version->content);
}

void applied_append(Buf *record, const FileDiff *file) {
    size_t size = file->before.content.len + file->after.content.len;
    if (size > MAX_FILE || buf_len(record) + size > MAX_RECORD - MIB)
        return;
    buf_put_blob(record, (Str){file->path, strlen(file->path) + 1});
    append_version(record, &file->before);
    append_version(record, &file->after);
}

static void remove_old_records(const char *records) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, records, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        _free_ char *path = xasprintf("%s/%s", records, *name);
        struct stat status;
        if (lstat(path, &status) == 0 && time(NULL) - status.st_mtime > (time_t)(RETENTION / SEC))
            unlink(path);
    }
}

void applied_write(const char *sandbox, const char *folder, Str record) {
    _free_ char *records = records_folder(), *path = record_path(sandbox, folder);
    int r = make_folders(records, 0700) ?: write_file_atomically(path, record, 0600);
    if (r < 0)
        log_line(
            "warning: cannot write in %s: %s; a second apply from this sandbox may find needless conflicts",
            records, error_text(r));
    remove_old_records(records);
}
