#include "base/log.h"

#include <stdio.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/log_queue.h"

static const char *process_name;

void log_set_process(const char *name) {
    process_name = name;
    log_queue_install(name);
}

void log_line(const char *format, ...) {
    _buf_ Buf line = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&line, format, args);
    va_end(args);
    _free_ char *text = str_dup(buf_str(&line));
    text_sanitize(text);

    if (process_name)
        log_record(text, NULL);
    else
        fprintf(stderr, "airlock: %s\n", text);
}

void log_record(const char *message, json_t *fields) {
    json_auto_t *record =
        json_pack("{ss, ss?, ss}", "time", timestamp_now().text, "role", process_name, "message", message);
    _buf_ Buf line = {};
    if (fields)
        json_object_update_new(record, fields);
    json_append(&line, record);
    fprintf(stderr, "%s\n", buf_cstr(&line));
}
