/* Asks for a secret on a terminal. */
#pragma once

#include "base/buf.h"

/* Writes `prompt` to `output`, and appends one line from `terminal`, which is not echoed. -EINTR after
 * Ctrl-C. Blocks. */
int hidden_input_read(int terminal, int output, const char *prompt, Buf *line);
