/* Decompresses a body (RFC 9110 §8.4.1): gzip, deflate, br or zstd. Memory is bounded however far it expands.
 */
#pragma once

#include "http/stream.h"

bool coding_is_known(Str name);

/* A source that decodes `coded`, which it borrows. Reading it yields, and fails if the content is corrupt or
 * truncated. */
HttpSource *decoder_new(Str name, HttpSource *coded);

/* Lets zstd content have a window of up to 2^`log` bytes, where HTTP allows 8 MiB. Call it before reading. */
void decoder_allow_window(HttpSource *decoder, int log);

void decoder_free(HttpSource *decoder);
