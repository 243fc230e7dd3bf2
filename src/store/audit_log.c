#include "store/audit_log.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "wire/audit.h"

enum {
    VERSION = 1,
    READ_SIZE = 32 * KIB,
};

static char *path_of(const char *id) {
    return xasprintf(HOME_AUDIT "/%s", id);
}

static int open_for_appending(const char *id) {
    _free_ char *path = path_of(id);
    TRY(make_folder(AT_FDCWD, HOME_AUDIT, 0700));
    _close_ int fd = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND, 0600));
    if (lseek(fd, 0, SEEK_END) == 0)
        TRY(audit_append(fd, "log", json_pack("{si, ss}", "version", VERSION, "sandbox", id)));
    return fd_take(&fd);
}

int audit_log_open(const char *id, Error *err) {
    int fd = open_for_appending(id);
    return fd < 0 ? fail_code(err, fd, "cannot write an audit log in %s", home_path()) : fd;
}

void audit_log_remove(const char *id) {
    _free_ char *path = path_of(id);
    unlink(path);
}

int audit_reader_open(const char *id, AuditReader *ret, Error *err) {
    _free_ char *path = path_of(id);
    *ret = (AuditReader){.fd = open_at(AT_FDCWD, path, O_RDONLY, 0)};
    return ret->fd < 0 ? fail_code(err, ret->fd, "cannot open the audit log of %s", id) : 0;
}

void audit_reader_close(AuditReader *reader) {
    fd_close(&reader->fd);
    buf_free(&reader->pending);
}

/* The bytes up to the next separator. A last record with no line end is still being written. */
static int take_text(AuditReader *reader, Str *ret) {
    for (;;) {
        TRY(fiber_share());
        Str rest, all = buf_str(&reader->pending);
        bool whole = str_cut(str_head(all, AUDIT_MAX_RECORD), AUDIT_SEPARATOR[0], ret, &rest);
        if (whole || ret->len == AUDIT_MAX_RECORD ||
            (reader->at_end && all.len && all.ptr[all.len - 1] == '\n')) {
            buf_consume(&reader->pending, ret->len + whole);
            if (ret->len > 0)
                return 1;
            continue;
        }
        if (reader->at_end)
            return 0;
        ssize_t n = read(reader->fd, buf_reserve(&reader->pending, READ_SIZE), READ_SIZE);
        if (n < 0)
            return negative_errno();
        buf_commit(&reader->pending, (size_t)n);
        reader->at_end = n == 0;
    }
}

int audit_reader_next(AuditReader *reader, json_t **ret, Error *err) {
    for (;;) {
        Str text;
        int r = take_text(reader, &text);
        if (r <= 0)
            return r < 0 ? fail_code(err, r, "cannot read the audit log") : 0;

        json_auto_t *fields = NULL;
        if (json_parse_object(text, &fields, NULL) < 0)
            fields = json_pack("{ss}", "kind", "damaged");
        if (reader->position++ > 0) {
            *ret = json_pack("{so?, sI}", "time", json_incref(json_object_get(fields, "time")), "seq",
                             (json_int_t)reader->position - 1);
            json_object_del(fields, "event"); /* which would pass for an error of the API's */
            json_object_update_missing(*ret, fields);
            return 1;
        }
        if (json_integer_value(json_object_get(fields, "version")) > VERSION)
            return fail(err, -EPROTO, "this audit log was written by a newer Airlock; upgrade this one");
    }
}
