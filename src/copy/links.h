/* What `cp` does with a symbolic link that the user names.
 *
 * A link to a folder is copied as a link, as `cp -r` does. On the way out of a sandbox that lets the guest
 * choose where a path on the host leads, and the user is likely to name that path again. So a guest may make
 * only a plain link, and no later copy out follows a destination that is one. */
#pragma once

#include "base/error.h"

/* Whether a link with this target stays below the folder that it is in, and enters nothing hidden, such as
 * .git or .ssh. */
bool link_target_is_plain(const char *target);

/* Whether `path` is a link to a folder. With a final slash it is never a link. */
bool link_is_copied_as_link(const char *path);

/* Fails if the last part of `path` is a link to a folder that a guest could have made. */
int link_check_destination(const char *path, Error *err);
