/* Writes the difference between two trees of a scratch repository as text that cannot drive a terminal. Both
 * calls yield. */
#pragma once

#include "workspace/scratch.h"

/* With `is_exact`, `git apply` takes the patch and gets every byte right. A file whose patch is not printable
 * is then written twice: escaped, on lines that begin with "#", and as a binary patch. */
int patch_write(const Scratch *scratch, const char *from, const char *to, bool is_exact, Buf *out,
                Error *err);

/* A line for each file, and the totals. */
int patch_write_stat(const Scratch *scratch, const char *from, const char *to, Buf *out, Error *err);
