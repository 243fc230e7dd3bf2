#include "cli/common/cancel.h"

#include "cli/common/session.h"

typedef struct {
    int (*work)(void *, Error *);
    void *argument;
    Error *err;
    Session session; /* for its signals */
    bool has_ended;
    int result;
} Job;

static void run_work(void *argument) {
    Job *job = argument;
    job->result = job->work(job->argument, job->err);
    job->has_ended = true;
    cond_broadcast(&job->session.changed);
}

/* A session would give its command time to end. There is none here. */
static int supervise(void *argument, Error *err) {
    Job *job = argument;
    FiberGroup worker = {};
    fiber_spawn(&worker, run_work, job);
    while (!job->has_ended && !job->session.interrupted && cond_wait(&job->session.changed, NEVER) == 0) {
    }
    fiber_group_stop(&worker);
    return job->result;
}

int run_until_signal(int (*work)(void *, Error *), void *argument, Error *err) {
    Job job = {work, argument, err};
    return session_run_interruptible(&job.session, supervise, &job, err);
}
