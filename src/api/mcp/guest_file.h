/* Asking the agent for a file or a folder, as the sandbox's user. Failures name the tool that would help. */
#pragma once

#include <limits.h>

#include "api/mcp/tools.h"

#define FILE_PARAMETER \
    { "path", PARAMETER_STRING, "Absolute, or from the user's home", 1, PATH_MAX - 1, .is_required = true }

typedef struct {
    Call call;
    GuestMessage request;
    usec_t deadline; /* for the whole answer */
} GuestFile;

int guest_file_open(Sandbox *sandbox, GuestMessage request, const char *path, GuestFile *ret, Error *err);

/* Returns 1 with bytes of a file, or with the fields of a folder's entry, and 0 at the end. */
int guest_file_next(GuestFile *file, Str *ret, Error *err);

void guest_file_close(GuestFile *file);
#define _guest_file_ _cleanup_(guest_file_close)

/* All at once or not at all. The file keeps its mode. */
int guest_file_write(Sandbox *sandbox, const char *path, Str content, Error *err);
