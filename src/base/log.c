#include "base/log.h"

#include <stdio.h>

#include "base/buf.h"
#include "base/clock.h"

static const char *current_role;

void log_set_role(const char *role) {
    current_role = role;
}

void log_line(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    text_sanitize(text);

    if (current_role)
        fprintf(stderr, "%s %s: %s\n", timestamp_now().text, current_role, text);
    else
        fprintf(stderr, "airlock: %s\n", text);
}
