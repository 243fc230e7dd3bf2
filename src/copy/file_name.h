/* Compares file names as the most lenient filesystem would. A copy may land on one that ignores case, or on a
 * share from macOS or Windows, where ".GIT", ".git." and "git~1" all open ".git". */
#pragma once

#include "base/str.h"

/* One spelling for all paths that may name the same file. The caller frees it. */
char *file_name_fold(Str path);

/* Whether one of the `patterns` matches some consecutive parts of a folded path. A pattern begins with "*" or
 * with a plain character. */
bool file_name_matches_any(const char *folded, const char *const *patterns, size_t count);

/* Whether the character only shapes or reorders the text around it. */
bool is_invisible(uint32_t point);
