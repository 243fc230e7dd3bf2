/* What a build's steps print, as lines that are safe to show. */
#pragma once

#include "base/buf.h"

/* Takes the whole lines out of `output`, and with `is_complete` the rest too. */
void output_take_lines(Buf *output, bool is_complete, void (*show)(void *context, const char *line),
                       void *context);
