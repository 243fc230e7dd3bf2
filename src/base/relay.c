#include "base/relay.h"

#include "base/fiber.h"

typedef struct {
    FiberGroup *both;
    Conn *from, *to;
    uint64_t count;
} Direction;

static int copy(Direction *direction) {
    Buf *pending = &direction->from->in;
    do {
        TRY(conn_write(direction->to, buf_str(pending), NEVER));
        direction->count += buf_len(pending);
        buf_clear(pending);
    } while (TRY(conn_fill(direction->from, NEVER)) > 0);
    conn_finish(direction->to);
    return 0;
}

static void run_direction(void *argument) {
    Direction *direction = argument;
    if (copy(direction) < 0)
        fiber_group_cancel(direction->both);
}

void relay_both_ways(Conn *a, Conn *b, uint64_t counts[2]) {
    FiberGroup both = {};
    Direction forth = {&both, a, b, 0}, back = {&both, b, a, 0};
    fiber_spawn(&both, run_direction, &forth);
    fiber_spawn(&both, run_direction, &back);
    fiber_group_wait_below(&both, 1, NEVER);
    fiber_group_stop(&both);
    counts[0] = forth.count;
    counts[1] = back.count;
}
