/* Compares file names as the most lenient filesystem would. A copy may land on one that ignores case, or on a
 * share from macOS or Windows, where ".GIT", ".git." and "git~1" all open ".git". */
#pragma once

#include "base/str.h"

/* One spelling for all paths that may name the same file. The caller frees it. */
char *file_name_fold(Str path);

/* Whether the character only shapes or reorders the text around it. */
bool is_invisible(uint32_t point);
