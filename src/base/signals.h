/* Signals as a descriptor (signalfd), so that a fiber can wait for them like any other input. */
#pragma once

#include "base/macro.h"

/* Blocks the signals in the list, which ends with 0, and returns a descriptor that delivers them. */
int signals_open(const int *signals);
#define SIGNALS_OPEN(...) signals_open((const int[]){__VA_ARGS__, 0})

/* The next pending signal, or -EAGAIN. */
int signals_read(int fd);

/* Call before exec: unblocks every signal, and restores its default action. */
void signals_reset(void);
