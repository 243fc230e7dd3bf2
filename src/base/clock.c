#include "base/clock.h"

#include <limits.h>
#include <stdio.h>
#include <time.h>

#include "base/str.h"

static usec_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (usec_t)now.tv_sec * SEC + (usec_t)now.tv_nsec / 1000;
}

usec_t clock_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

usec_t clock_wall(void) {
    return read_clock(CLOCK_REALTIME);
}

usec_t after(usec_t duration) {
    usec_t deadline;
    return __builtin_add_overflow(clock_now(), duration, &deadline) ? NEVER : deadline;
}

int milliseconds_until(usec_t deadline) {
    if (deadline == NEVER)
        return -1;
    usec_t now = clock_now();
    return deadline <= now ? 0 : (int)MIN((deadline - now - 1) / MSEC + 1, INT_MAX);
}

Timestamp timestamp_now(void) {
    return timestamp_of(clock_wall());
}

Timestamp timestamp_of(usec_t wall) {
    const usec_t last_of_9999 = UINT64_C(253402300799) * SEC;
    time_t seconds = (time_t)(MIN(wall, last_of_9999) / SEC);
    struct tm fields;
    Timestamp stamp;
    size_t length = strftime(stamp.text, sizeof(stamp.text), "%FT%T", gmtime_r(&seconds, &fields));
    snprintf(stamp.text + length, sizeof(stamp.text) - length, ".%03uZ", (unsigned)(wall % SEC / MSEC));
    return stamp;
}

usec_t timestamp_parse(const char *text) {
    struct tm parts = {};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (!rest || parts.tm_year < 70)
        return 0;
    FOR_EACH(format, ((const char *[]){"T%H", ":%M", ":%S"}))
        rest = strptime(rest, *format, &parts) ?: "";
    usec_t time = (usec_t)timegm(&parts) * SEC;
    uint64_t milliseconds = 0;
    if (*rest == '.' && strlen(rest) >= 4)
        str_to_u64((Str){rest + 1, 3}, 999, &milliseconds);
    return time + milliseconds * MSEC;
}
