#include "protocol/audit_record.h"

#include <unistd.h>

#include "base/clock.h"

json_t *audit_text(Str text) {
    return json_sanitized(str_head(text, AUDIT_MAX_TEXT));
}

static void put_key(AuditRecord *record, const char *key) {
    buf_append(&record->text, STR(",\""));
    buf_append(&record->text, str_from(key));
    buf_append(&record->text, STR("\":"));
}

AuditRecord audit_record_begin(const char *kind) {
    static usec_t last_moment;
    static Timestamp stamp;
    usec_t now = clock_wall();
    if (now / MSEC != last_moment)
        stamp = timestamp_of(now);
    last_moment = now / MSEC;

    AuditRecord record = {};
    buf_append(&record.text, STR(AUDIT_SEPARATOR "{\"time\":\""));
    buf_append(&record.text, str_from(stamp.text));
    buf_append(&record.text, STR("\""));
    audit_record_text(&record, "kind", str_from(kind));
    return record;
}

static bool needs_no_escape(Str text) {
    for (const char *c = text.ptr; c < text.ptr + text.len; c++)
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            return false;
    return true;
}

void audit_record_text(AuditRecord *record, const char *key, Str text) {
    put_key(record, key);
    if (text.len > AUDIT_MAX_TEXT || !needs_no_escape(text)) {
        json_auto_t *value = audit_text(text);
        json_append(&record->text, value);
        return;
    }
    buf_append(&record->text, STR("\""));
    buf_append(&record->text, text);
    buf_append(&record->text, STR("\""));
}

void audit_record_number(AuditRecord *record, const char *key, uint64_t number) {
    put_key(record, key);
    buf_put_decimal(&record->text, number);
}

void audit_record_fields(AuditRecord *record, json_t *fields) {
    const char *key;
    json_t *value;
    json_object_foreach(fields, key, value) {
        if (json_is_string(value) && json_string_length(value) <= AUDIT_MAX_TEXT &&
            needs_no_escape(json_str(value))) {
            audit_record_text(record, key, json_str(value));
        } else {
            put_key(record, key);
            json_append(&record->text, value);
        }
    }
    json_decref(fields);
}

void audit_record_statement(AuditRecord *record, const char *key, Str text, bool is_cut) {
    audit_record_fields(record,
                        json_pack("{so, so*}", key, json_lossy(str_head(text, AUDIT_MAX_STATEMENT)), "cut",
                                  is_cut || text.len > AUDIT_MAX_STATEMENT ? json_true() : NULL));
}

void audit_record_end(AuditRecord *record, Buf *lines) {
    buf_append(lines, buf_str(&record->text));
    buf_append(lines, STR("}\n"));
    buf_free(&record->text);
}

/* A single write, so that O_APPEND keeps it from interleaving with the other writer's. */
int audit_write(int fd, Str lines) {
    ssize_t n = write(fd, lines.ptr, lines.len);
    return n < 0 ? negative_errno() : (size_t)n < lines.len ? -ENOSPC : 0;
}

int audit_append(int fd, const char *kind, json_t *fields) {
    if (!json_is_object(fields))
        return -EINVAL;
    _buf_ Buf line = {};
    AuditRecord record = audit_record_begin(kind);
    audit_record_fields(&record, fields);
    audit_record_end(&record, &line);
    return audit_write(fd, buf_str(&line));
}
