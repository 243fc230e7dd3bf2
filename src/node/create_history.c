#include "node/create_history.h"

#include <string.h>

#define WINDOW (5 * MINUTE)
#define AT_ONCE (1 * SEC) /* about what a refill takes */

enum {
    MAX_SPARES = 4
};

void create_history_note(CreateHistory *history, usec_t now) {
    memmove(history->creates + 1, history->creates, sizeof(history->creates) - sizeof(usec_t));
    history->creates[0] = now;
}

static size_t count_recent(const CreateHistory *history, usec_t now) {
    size_t count = 0;
    while (count < COUNT(history->creates) && history->creates[count] &&
           now - history->creates[count] < WINDOW)
        count++;
    return count;
}

unsigned create_history_spares(const CreateHistory *history, usec_t now) {
    size_t count = count_recent(history, now), most = 0;
    for (size_t newest = 0, oldest = 0; oldest < count; oldest++) {
        while (history->creates[newest] - history->creates[oldest] > AT_ONCE)
            newest++;
        most = MAX(most, oldest - newest + 1);
    }
    return count < 2 ? 0 : (unsigned)MIN(most, MAX_SPARES);
}

usec_t create_history_next_change(const CreateHistory *history, usec_t now) {
    size_t count = count_recent(history, now);
    return count > 0 ? history->creates[count - 1] + WINDOW : NEVER;
}
