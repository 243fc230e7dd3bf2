/* Splits the output of a build's steps into lines that are safe to show on a terminal. */
#pragma once

#include "base/buf.h"

/* Takes the whole lines out of `output`, and with `is_complete` the rest too. */
void output_take_lines(Buf *output, bool is_complete, void (*show)(void *context, const char *line),
                       void *context);
