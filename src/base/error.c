#include "base/error.h"

#include <stdio.h>

#include "base/buf.h"

static void compose(Error *err, const char *format, va_list args, const char *suffix) _printf_(2, 0);

static void compose(Error *err, const char *format, va_list args, const char *suffix) {
    _buf_ Buf text = {};
    buf_vprintf(&text, format, args);
    if (suffix)
        buf_printf(&text, ": %s", suffix);
    STR_COPY(err->message, buf_str(&text));
    text_sanitize(err->message);
}

static const char *explain(int code) {
    if (code == -ENOSPC || code == -EDQUOT)
        return "the disk is full; free some space on it, and try again";
    return strerror(-code);
}

void error_format(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, NULL);
    va_end(args);
}

void error_format_errno(Error *err, int code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, explain(code));
    va_end(args);
}

void error_prepend(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, err->message);
    va_end(args);
}
