/* Threads for blocking work. One that has finished waits a second for more before it ends, since starting a
 * thread costs more than most of that work does. Use fiber_offload(), which also limits their number. */
#pragma once

#include <sys/queue.h>

typedef struct ThreadJob {
    void (*run)(struct ThreadJob *job);
    int done_fd; /* an eventfd, which is signalled once the thread has let go of the job */
    STAILQ_ENTRY(ThreadJob) link;
} ThreadJob;

/* Starts the job at once, with every signal blocked. */
int thread_job_start(ThreadJob *job);
