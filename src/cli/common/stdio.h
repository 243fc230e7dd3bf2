/* Standard input and output from a fiber. They are shared with other processes, so they are left in
 * blocking mode and used only when ready. Both calls yield. */
#pragma once

#include "base/buf.h"

/* Appends up to `limit` bytes. Returns how many, or 0 at the end. */
int stdio_read(int fd, size_t limit, Buf *out);
int stdio_write(int fd, Str bytes);
