/* Undoing a content coding (RFC 9110 §8.4.1), in bounded memory however far it expands. */
#pragma once

#include "http/stream.h"

bool coding_is_known(Str name);

/* A source that decodes `coded`, which it borrows. It fails on damage, and if the content ends early. */
HttpSource *decoder_new(Str name, HttpSource *coded);
void decoder_free(HttpSource *decoder);
