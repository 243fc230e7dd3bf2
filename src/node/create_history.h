/* How many spares a template's recent creates call for. */
#pragma once

#include "base/clock.h"

/* Zero is a valid initial state. */
typedef struct {
    usec_t creates[16]; /* the latest, newest first */
} CreateHistory;

void create_history_note(CreateHistory *history, usec_t now);

/* None for a single create. After that, as many as have come at once in the last five minutes, up to four. */
unsigned create_history_spares(const CreateHistory *history, usec_t now);

/* When the oldest create that still counts stops doing so, or NEVER if none counts. */
usec_t create_history_next_change(const CreateHistory *history, usec_t now);
