/* Applies a .dockerignore. It has one pattern on each line, relative to the build context. The last pattern
 * that matches a path, or a folder above it, decides; one that begins with "!" includes the path again.
 * The patterns of COPY --exclude and --parents work in the same way. */
#pragma once

#include "archive/pack.h"

/* Appends the patterns of a whole file, or a single one. */
void dockerignore_parse(Str text, Strv *patterns);
void dockerignore_add(Str pattern, Strv *patterns);

/* `path` is relative to the context, and has no "." or "..". */
TarChoice dockerignore_choose(const Strv *patterns, const char *path);
