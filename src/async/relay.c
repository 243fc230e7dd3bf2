#include "async/relay.h"

#include "async/fiber.h"

typedef struct {
    FiberGroup *both;
    Conn *from, *to;
    const RelayFilter *filter;
    bool a_to_b;
} Direction;

static int copy(const Direction *direction) {
    const RelayFilter *filter = direction->filter;
    _buf_ Buf filtered = {};
    Buf *in = &direction->from->in, *out = filter ? &filtered : in;
    do {
        if (filter && buf_len(in) > 0)
            TRY(filter->pass(filter->context, direction->a_to_b, in, out));
        TRY(conn_write(direction->to, buf_str(out), NEVER));
        buf_clear(out);
    } while (TRY(conn_fill(direction->from, NEVER)) > 0);
    conn_shutdown_write(direction->to);
    return 0;
}

static void run_direction(void *argument) {
    const Direction *direction = argument;
    if (copy(direction) < 0)
        fiber_group_cancel(direction->both);
}

void relay_both_ways(Conn *a, Conn *b, const RelayFilter *filter) {
    FiberGroup both = {};
    Direction there = {&both, a, b, filter, true}, back = {&both, b, a, filter, false};
    fiber_spawn(&both, run_direction, &there);
    fiber_spawn(&both, run_direction, &back);
    fiber_group_wait_below(&both, 1, NEVER);
    fiber_group_stop(&both);
}
