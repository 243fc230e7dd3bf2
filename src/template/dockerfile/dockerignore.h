/* Applies a .dockerignore. It has one pattern on each line, relative to the build context. The last pattern
 * that matches a path, or a folder above it, decides; one that begins with "!" includes the path again. */
#pragma once

#include "archive/pack.h"

void dockerignore_parse(Str text, Strv *patterns);

/* `path` is relative to the context, and has no "." or "..". */
TarChoice dockerignore_choose(const Strv *patterns, const char *path);
