/* The sources of ADD that are not files: URLs and git repositories. Each is downloaded by one of the scripts
 * in templates/build/, in a sandbox that has the build's policy. Nothing here does I/O. */
#pragma once

#include "base/json.h"

typedef enum {
    REMOTE_NONE,
    REMOTE_FILE,
    REMOTE_REPOSITORY,
} RemoteKind;

RemoteKind remote_kind(const char *source);

/* Gives a step's "download"; see template/build/definition.h. `checksum` may be empty. */
int remote_describe(const char *source, const char *checksum, bool keeps_git_folder, json_t **ret,
                    Error *err);
