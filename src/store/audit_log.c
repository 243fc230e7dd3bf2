#include "store/audit_log.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/audit_record.h"

enum {
    VERSION = 1,
    READ_SIZE = 64 * KIB,
};

static int open_for_appending(const char *id) {
    _close_ int fd = TRY(audit_segment_open_newest(id));
    if (lseek(fd, 0, SEEK_END) == 0 && audit_total_length(id) == 0)
        TRY(audit_append(fd, "log", json_pack("{si, ss}", "version", VERSION, "sandbox", id)));
    return fd_take(&fd);
}

int audit_log_open(const char *id, Error *err) {
    int fd = open_for_appending(id);
    return fd < 0 ? fail_code(err, fd, "cannot write an audit log in %s", home_path()) : fd;
}

static int flush_now(void *id) {
    return audit_segments_sync(id, 0);
}

int audit_log_flush(const char *id, Error *err) {
    int r = fiber_offload(flush_now, (void *)id);
    return r < 0 ? fail_code(err, r, "cannot write to the sandbox's audit log") : 0;
}

int audit_reader_open(const char *id, AuditReader *ret, Error *err) {
    *ret = (AuditReader){};
    STR_COPY(ret->id, str_from(id));
    ret->fd = audit_segment_open(id, 0, &ret->span);
    ret->head.length = ret->span.start;
    return ret->fd < 0 ? fail_code(err, ret->fd, "cannot open the audit log of %s", id) : 0;
}

void audit_reader_close(AuditReader *reader) {
    fd_close(&reader->fd);
    buf_free(&reader->pending);
}

/* Returns the length of the first record, or 0 if it is still being written. A record ends with its line.
 * If a full disk or a power cut truncated it, it ends where the next one begins. */
static size_t record_length(Str bytes) {
    Str line, rest, cut;
    bool is_whole = str_cut(str_head(bytes, AUDIT_MAX_RECORD), '\n', &line, &rest);
    if (str_cut(str_skip(line, 1), AUDIT_SEPARATOR[0], &cut, &rest))
        return 1 + cut.len;
    return is_whole ? line.len + 1 : line.len == AUDIT_MAX_RECORD ? line.len : 0;
}

/* Returns how many bytes came, or 0 at the end of the segment. */
static int read_more(AuditReader *reader) {
    uint64_t offset = reader->head.length + buf_len(&reader->pending), end = reader->span.end ?: UINT64_MAX;
    if (offset >= end)
        return 0;
    ssize_t n = pread(reader->fd, buf_reserve(&reader->pending, READ_SIZE), MIN(READ_SIZE, end - offset),
                      (off_t)(offset - reader->span.start));
    if (n < 0)
        return negative_errno();
    buf_commit(&reader->pending, (size_t)n);
    return (int)n;
}

/* Opens the segment in which the next record begins. Returns 0 if that is still the newest segment. */
static int change_segment(AuditReader *reader) {
    AuditSpan former = reader->span, span;
    int fd = audit_segment_open(reader->id, MAX(reader->head.length, former.end), &span);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    fd_close(&reader->fd);
    reader->fd = fd;
    reader->span = span;
    reader->head.length = MAX(reader->head.length, span.start);
    return span.start != former.start || span.end != former.end;
}

/* Reads until `pending` begins with a record, and returns its length; or 0. No record spans two segments. */
static int find_record(void *argument) {
    AuditReader *reader = argument;
    size_t length;
    while ((length = record_length(buf_str(&reader->pending))) == 0) {
        if (TRY(read_more(reader)) > 0)
            continue;
        if (reader->span.end && buf_len(&reader->pending) > 0)
            return (int)buf_len(&reader->pending);
        if (TRY(change_segment(reader)) == 0)
            break;
    }
    return (int)length;
}

void audit_head_advance(AuditHead *head, Str record) {
    *head = (AuditHead){head->count + 1, head->length + record.len,
                        sha256_concat(str_from(head->hash.hex), record)};
}

/* `length` is what find_record() returned. */
static int take_record(AuditReader *reader, int length, Str *ret, Error *err) {
    if (length <= 0)
        return length < 0 ? fail_code(err, length, "cannot read the audit log") : 0;
    *ret = str_head(buf_str(&reader->pending), (size_t)length);
    audit_head_advance(&reader->head, *ret);
    buf_consume(&reader->pending, ret->len);
    return 1;
}

int audit_reader_take(AuditReader *reader, Str *ret, Error *err) {
    return take_record(reader, find_record(reader), ret, err);
}

int audit_record_decode(Str text, const AuditHead *head, json_t **ret, Error *err) {
    json_auto_t *fields = NULL;
    if (!str_strip_prefix(&text, STR(AUDIT_SEPARATOR)) || json_parse_object(text, &fields, NULL) < 0)
        fields = json_pack("{ss}", "kind", "damaged");
    if (head->count == 1)
        return json_u64(fields, "version") > VERSION
                   ? fail(err, -EPROTO, "this audit log was written by a newer Airlock; upgrade this one")
                   : 0;
    *ret = json_pack("{so?, sI}", "time", json_incref(json_object_get(fields, "time")), "seq",
                     (json_int_t)head->count - 1);
    json_object_del(fields, "event"); /* clients would mistake it for an error event of the API */
    json_object_update_missing(*ret, fields);
    json_object_set_new(*ret, "hash", json_string(head->hash.hex));
    return 1;
}

int audit_reader_next(AuditReader *reader, json_t **ret, Error *err) {
    for (;;) {
        Str text;
        TRY(fiber_maybe_yield());
        int length = (int)record_length(buf_str(&reader->pending)) ?: fiber_offload(find_record, reader);
        if (TRY(take_record(reader, length, &text, err)) == 0)
            return 0;

        if (TRY(audit_record_decode(text, &reader->head, ret, err)))
            return 1;
    }
}
