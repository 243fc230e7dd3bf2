/* What `cp` does with a symbolic link that the user names.
 *
 * A link to a folder is copied as a link, as `cp -r` does. On the way out of a sandbox that lets the guest
 * choose where a path on the host leads, and the user is likely to name that path again. So a guest may make
 * only a plain link, never one to a file of the host's, and no later copy out follows a destination that is a
 * plain link. */
#pragma once

#include "base/error.h"

/* Whether a link with this target stays below the folder that it is in, and enters nothing hidden, such as
 * .git or .ssh. */
bool link_target_is_plain(const char *target);

/* Whether `path` is a link to a folder. With a final slash it is never a link. */
bool link_is_copied_as_link(const char *path);

/* For a guest's link that is about to be made at the absolute `path`. Fails if it would lead to a file, or
 * through another link: a later copy in of `path` would follow it, and send that file to the guest. */
int link_check_target(const char *path, const char *target, Error *err);

/* Fails if the last part of `path` is a link to a folder that a guest could have made. */
int link_check_destination(const char *path, Error *err);
