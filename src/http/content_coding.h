/* Decompresses a body (RFC 9110 §8.4.1): gzip, deflate, br or zstd. Memory is bounded however far it expands.
 */
#pragma once

#include "http/stream.h"

bool coding_is_known(Str name);

/* A source that decodes `coded`, which it borrows. Reading it yields, and fails if the content is corrupt or
 * truncated. */
HttpSource *decoder_new(Str name, HttpSource *coded);
void decoder_free(HttpSource *decoder);
