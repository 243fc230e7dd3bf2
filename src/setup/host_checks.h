/* One of doctor's checks returns these or a negative errno, and leaves one line in its Error, good or bad. */
#pragma once

#include "base/error.h"

enum {
    CHECK_OK,
    CHECK_WARNING
};

#define fine(note, ...) fail((note), CHECK_OK, __VA_ARGS__)
#define warning(note, ...) fail((note), CHECK_WARNING, __VA_ARGS__)

typedef struct {
    const char *name;
    int (*check)(Error *note);
} HostCheck;

/* What Firecracker's guide to production asks of a host, and Airlock cannot do for it. Ends with an empty
 * entry. */
extern const HostCheck production_checks[];
