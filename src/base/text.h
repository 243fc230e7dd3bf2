/* Reads text that people wrote or piped in, whatever encoding and line ends their editor used, so that
 * parsers see only UTF-8 and LF. Files that programs wrote are read with base/fs.h. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends `bytes` to `out` as UTF-8, with LF for line ends and no byte order marks. It takes UTF-8, and
 * UTF-16 that begins with its mark. Anything else is -EILSEQ, as a guess at a code page could change what a
 * pattern or a password means. A failure appends nothing, and its message never quotes the text. */
int text_decode(Str bytes, Buf *out, Error *err);

/* The same, for a file of up to `limit` bytes. Both block. The caller puts the file's name in front of the
 * message. */
int text_read(int fd, size_t limit, Buf *out, Error *err);
int text_read_file(const char *path, size_t limit, Buf *out, Error *err);
