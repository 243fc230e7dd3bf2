/* Parses AWS's shared files, `credentials` and `config`. No I/O. */
#pragma once

#include "base/json.h"

/* Sets in `settings` each key of the section [KIND NAME], or of [NAME] if `kind` is empty. Keys become lower
 * case, and one that is nested under another becomes "outer.inner". Returns 1 if there is such a section.
 * `text` comes from base/text.h. An error never quotes it. */
int aws_file_read_section(Str text, const char *kind, const char *name, json_t *settings, Error *err);
