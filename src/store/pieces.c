#include "store/pieces.h"

#include "async/fiber.h"

/* Each job has one object in memory. The limit for all transfers together bounds that memory, and the limit
 * for each leaves room for a small transfer beside a large one. */
enum {
    MAX_JOBS_EACH = 6,
    MAX_JOBS = 16,
};

static size_t running;
static Cond job_ended;

PieceNonce piece_nonce(const Piece *piece) {
    PieceNonce nonce = {};
    memcpy(nonce.bytes + AEAD_NONCE_SIZE - sizeof(uint32_t), &(uint32_t){htobe32(piece->offset)},
           sizeof(uint32_t));
    return nonce;
}

typedef struct {
    TransferJob work;
    void *context;
    size_t next, count;
    int result;
    Error *err;
} Jobs;

static int run_next(Jobs *jobs, PieceBuffers *buffers, Error *err) {
    while (running >= MAX_JOBS)
        TRY(cond_wait(&job_ended, NEVER));
    if (jobs->result < 0 || jobs->next == jobs->count)
        return 0;
    running++;
    int r = jobs->work(jobs->context, jobs->next++, buffers, err);
    running--;
    cond_broadcast(&job_ended);

    /* Gives the transfers that were waiting their turn. */
    return r ?: fiber_sleep(0);
}

static void run_jobs(void *argument) {
    Jobs *jobs = argument;
    _free_ PieceBuffers *buffers = xrealloc(NULL, 1, sizeof(PieceBuffers));
    while (jobs->result == 0 && jobs->next < jobs->count) {
        Error err = {};
        int r = run_next(jobs, buffers, &err);
        if (r < 0 && jobs->result == 0)
            jobs->result = fail(jobs->err, r, "%s", error_message(r, &err));
    }
}

int transfer_each(size_t count, TransferJob work, void *context, Error *err) {
    Jobs jobs = {work, context, .count = count, .err = err};
    _group_ FiberGroup workers = {};
    for (size_t i = 0; i < MIN(count, MAX_JOBS_EACH); i++)
        fiber_spawn(&workers, run_jobs, &jobs);
    TRY(fiber_group_wait_below(&workers, 1, NEVER));
    return jobs.result;
}
