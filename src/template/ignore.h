/* .dockerignore: one pattern to a line, from the top of the build's folder. The last that matches a path, or
 * a folder above it, decides; one that begins with "!" lets it back in. */
#pragma once

#include "wire/tree.h"

void ignore_parse(Str text, Strv *patterns);

/* `path` is relative, and clean. */
TreeChoice ignore_choose(const Strv *patterns, const char *path);
