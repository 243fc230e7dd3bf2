/* Rewrites git's config files without their secrets. Settings are in the form that `git config --list -z`
 * prints: "KEY\nVALUE\0" or "KEY\0" for each. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends a file's settings, without those of the files that it includes. Yields. */
int git_config_read(const char *path, Buf *settings, Error *err);

/* Writes a config file with only the settings that say how git is to work, and with no password or token in
 * a URL. Returns whether it has left anything out. */
bool git_config_write_public(Str settings, Buf *file);

/* Writes a config file that says only how objects and refs are stored, if `untrusted` names SHA-256 or
 * reftable. Returns whether it does. */
bool git_config_write_format(Str untrusted, Buf *file);

/* Appends `text`, without the credentials of any URL in it. Returns whether there were any. */
bool urls_strip_credentials(Str text, Buf *out);
