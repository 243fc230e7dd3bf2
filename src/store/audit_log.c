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
    _free_ char *path = path_of(id), *chain = xasprintf("%s" AUDIT_CHAIN_SUFFIX, path);
    unlink(path);
    unlink(chain);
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

/* A record ends with its line, or where the next begins if a full disk cut it short. 0 if it is still being
 * written. */
static size_t measure(Str bytes) {
    Str line, rest, cut;
    bool is_whole = str_cut(str_head(bytes, AUDIT_MAX_RECORD), '\n', &line, &rest);
    if (str_cut(str_skip(line, 1), AUDIT_SEPARATOR[0], &cut, &rest))
        return 1 + cut.len;
    return is_whole ? line.len + 1 : line.len == AUDIT_MAX_RECORD ? line.len : 0;
}

int audit_reader_take(AuditReader *reader, Str *ret, Error *err) {
    AuditHead *head = &reader->head;
    size_t length;
    while ((length = measure(buf_str(&reader->pending))) == 0) {
        off_t offset = (off_t)(head->length + buf_len(&reader->pending));
        ssize_t n = pread(reader->fd, buf_reserve(&reader->pending, READ_SIZE), READ_SIZE, offset);
        if (n <= 0)
            return n < 0 ? fail_errno(err, "cannot read the audit log") : 0;
        buf_commit(&reader->pending, (size_t)n);
    }
    *ret = str_head(buf_str(&reader->pending), length);
    *head =
        (AuditHead){head->count + 1, head->length + length, sha256_of_both(str_from(head->hash.hex), *ret)};
    buf_consume(&reader->pending, length);
    return 1;
}

int audit_reader_next(AuditReader *reader, json_t **ret, Error *err) {
    for (;;) {
        Str text;
        TRY(fiber_share());
        if (TRY(audit_reader_take(reader, &text, err)) == 0)
            return 0;

        json_auto_t *fields = NULL;
        if (!str_strip_prefix(&text, STR(AUDIT_SEPARATOR)) || json_parse_object(text, &fields, NULL) < 0)
            fields = json_pack("{ss}", "kind", "damaged");
        if (reader->head.count > 1) {
            *ret = json_pack("{so?, sI}", "time", json_incref(json_object_get(fields, "time")), "seq",
                             (json_int_t)reader->head.count - 1);
            json_object_del(fields, "event"); /* which would pass for an error of the API's */
            json_object_update_missing(*ret, fields);
            json_object_set_new(*ret, "hash", json_string(reader->head.hash.hex));
            return 1;
        }
        if (json_integer_value(json_object_get(fields, "version")) > VERSION)
            return fail(err, -EPROTO, "this audit log was written by a newer Airlock; upgrade this one");
    }
}
