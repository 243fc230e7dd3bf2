/* The shell scripts that a dev container's build runs in the guest. They need only a POSIX shell and its
 * usual tools. Functions with a Buf append to it. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

#define SCRIPT_FOLDER "/usr/local/share/dev-container"
#define FEATURE_FOLDER SCRIPT_FOLDER "/feature"

/* It takes one of three words:
 *
 *     create          runs the entrypoints and every lifecycle command, as a container's first start does
 *     start [CMD...]  runs the entrypoints and postStartCommand, as a later start does, and then CMD
 *     ready [CMD...]  succeeds once `start` has come as far as CMD, and if its own CMD does */
#define LIFECYCLE_SCRIPT SCRIPT_FOLDER "/lifecycle.sh"

typedef struct {
    const char *container, *remote; /* each is USER or USER:GROUP */
} DevUsers;

/* Appends a space and one word for a shell. */
void shell_quote(Buf *out, Str word);

/* Runs the install.sh in FEATURE_FOLDER, and removes that folder. */
void feature_script_write(const json_t *options, DevUsers users, Buf *out);

typedef struct {
    const json_t
        *sources; /* a list of settings, each with the "id" of its origin, in the order to run them */
    const json_t *remote_env; /* set after the user's shell has had its say; null unsets */
    const char *probe;        /* the value of "userEnvProbe" */
    const char *folder;
    DevUsers users;
    usec_t start_timeout; /* how long to wait for postStartCommand, which may never end */
} Lifecycle;

/* The names of the lifecycle's commands that `create` would run, with commas between them. */
void lifecycle_describe(const Lifecycle *lifecycle, Buf *out);

/* Leaves only the entrypoints in a Lifecycle's `sources`. Returns whether there was anything else. */
bool lifecycle_remove_commands(json_t *sources);

/* Whether `start` would run anything. */
bool lifecycle_has_start(const Lifecycle *lifecycle);

void lifecycle_script_write(const Lifecycle *lifecycle, Buf *out);
