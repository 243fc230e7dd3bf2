#include "gateway/in_flight.h"

static void run(void *argument) {
    Passage *passage = argument;
    passage->result = passage->run(passage->subject, passage->err);
}

int passage_run(Passages *passages, Passage *passage, Error *err) {
    passage->err = err;
    LIST_INSERT_HEAD(&passages->list, passage, link);
    fiber_spawn(&passage->fiber, run, passage);
    fiber_group_wait_below(&passage->fiber, 1, NEVER);
    fiber_group_stop(&passage->fiber);
    LIST_REMOVE(passage, link);
    passages->last_ended = clock_now();
    if (passage->verdict == 0)
        return passage->result;

    passages->n_cut--;
    cond_broadcast(&passages->ended);
    *err = passage->why_cut;
    return passage->verdict;
}

int passages_sweep(Passages *passages) {
    Passage *passage;
    LIST_FOREACH(passage, &passages->list, link) {
        if (passage->verdict < 0 || passage->fiber.count == 0 ||
            (passage->verdict = passage->check(passage->subject, &passage->why_cut)) == 0)
            continue;
        passages->n_cut++;
        fiber_group_cancel(&passage->fiber);
    }
    while (passages->n_cut > 0)
        TRY(cond_wait(&passages->ended, NEVER));
    return 0;
}
