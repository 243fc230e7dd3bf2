/* .dockerignore: one pattern to a line, from the top of the build's folder. The last that matches a path, or
 * a folder above it, decides; one that begins with "!" lets it back in. */
#pragma once

#include "archive/pack.h"

void dockerignore_parse(Str text, Strv *patterns);

/* `path` is relative, and clean. */
TarChoice dockerignore_choose(const Strv *patterns, const char *path);
