/* Time, in microseconds. Deadlines are on the monotonic clock; times that are stored or shown are on the wall
 * clock. */
#pragma once

#include "base/macro.h"

typedef uint64_t usec_t;

#define MSEC UINT64_C(1000)
#define SEC (1000 * MSEC)
#define MINUTE (60 * SEC)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NEVER UINT64_MAX

usec_t clock_now(void);  /* monotonic */
usec_t clock_wall(void); /* since 1970 */

/* The deadline that lies `duration` from now. */
usec_t after(usec_t duration);

/* For poll() and epoll_wait(): rounded up, and -1 for NEVER. */
int milliseconds_until(usec_t deadline);

/* RFC 3339, in UTC, to the millisecond. */
typedef struct {
    char text[32];
} Timestamp;

Timestamp timestamp_of(usec_t wall);
Timestamp timestamp_now(void);

/* The reverse. The text may stop after any part, as "2026-01-31T12" does. Gives 0 if it has no date. */
usec_t timestamp_parse(const char *text);
