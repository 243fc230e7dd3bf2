#include "wire/audit.h"

#include <unistd.h>

#include "base/clock.h"

json_t *audit_text(Str text) {
    return json_sanitized(str_head(text, AUDIT_MAX_TEXT));
}

int audit_append(int fd, const char *kind, json_t *fields) {
    json_auto_t *record = json_pack("{ss, ss}", "time", timestamp_now().text, "kind", kind);
    if (json_object_update_new(record, fields) < 0)
        return -EINVAL;

    _buf_ Buf line = {};
    buf_append(&line, STR(AUDIT_SEPARATOR));
    json_append(&line, record);
    buf_append(&line, STR("\n"));

    /* In one write, which O_APPEND keeps apart from the other writer's. */
    ssize_t n = write(fd, buf_str(&line).ptr, buf_len(&line));
    return n < 0 ? negative_errno() : (size_t)n < buf_len(&line) ? -ENOSPC : 0;
}
