#include "async/threads.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

#include "base/error.h"

enum {
    IDLE_SECONDS = 1
};

/* Each queued job has a waiting thread set aside for it. `n_idle` counts the other waiting threads. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued;
    STAILQ_HEAD(, ThreadJob) jobs;
    size_t n_idle;
} threads;

/* A child of fork() has none of its parent's threads. */
static void forget_threads(void) {
    threads = (typeof(threads)){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&threads.jobs);
}

static void set_up(void) {
    forget_threads();
    pthread_atfork(NULL, NULL, forget_threads);
}

/* Returns NULL if the thread should end. */
static ThreadJob *await_job(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&threads.lock);
    for (int r = 0; STAILQ_EMPTY(&threads.jobs) && r == 0;)
        r = pthread_cond_clockwait(&threads.queued, &threads.lock, CLOCK_MONOTONIC, &deadline);
    ThreadJob *job = STAILQ_FIRST(&threads.jobs);
    if (job)
        STAILQ_REMOVE_HEAD(&threads.jobs, link);
    else
        threads.n_idle--;
    pthread_mutex_unlock(&threads.lock);
    return job;
}

/* It counts as idle before it reports, so that the caller's next job finds it. */
static void *run_jobs(void *first) {
    pthread_detach(pthread_self());
    for (ThreadJob *job = first; job; job = await_job()) {
        job->run(job);
        pthread_mutex_lock(&threads.lock);
        threads.n_idle++;
        pthread_mutex_unlock(&threads.lock);
        eventfd_write(job->done_fd, 1);
    }
    return NULL;
}

static bool give_to_idle_thread(ThreadJob *job) {
    pthread_mutex_lock(&threads.lock);
    bool has_one = threads.n_idle > 0;
    if (has_one) {
        threads.n_idle--;
        STAILQ_INSERT_TAIL(&threads.jobs, job, link);
    }
    pthread_mutex_unlock(&threads.lock);
    if (has_one)
        pthread_cond_signal(&threads.queued);
    return has_one;
}

int thread_job_start(ThreadJob *job) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    if (give_to_idle_thread(job))
        return 0;

    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = pthread_create(&thread, NULL, run_jobs, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -r;
}
