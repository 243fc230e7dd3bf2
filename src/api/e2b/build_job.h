/* A build that runs in the background, with the state and the log that E2B's clients poll. See builds.h.
 *
 * This module owns the jobs, and frees old ones to make room for new ones. So a pointer to a job is valid
 * only until the caller next yields. No function here yields. */
#pragma once

#include "api/e2b/templates.h"
#include "crypto/primitives.h"

typedef enum {
    JOB_WAITING,
    JOB_BUILDING,
    JOB_READY,
    JOB_ERROR,
} JobState;

typedef struct BuildJob {
    Uuid id;
    RandomHex secret; /* signs its upload links */
    Caller creator;
    char name[64];
    json_t *tags;   /* in Airlock's spelling; there is at least one */
    json_t *sizes;  /* the "cpus", "memory" and "disk" that were asked for */
    json_t *body;   /* of the request that started it, while it runs */
    usec_t expires; /* after which it can be neither started nor uploaded to */

    JobState state;
    json_t *log; /* of {"timestamp", "level", "message"} */
    size_t log_size;
    Buf line;      /* output that has no line end yet */
    char step[16]; /* the current one, or the one that failed */
    Error failure;
    LIST_ENTRY(BuildJob) link;
} BuildJob;

BuildJob *job_new(const Caller *caller, const char *name, json_t *tags, json_t *sizes);

/* With no `tenant`, looks in all. With no `id`, finds the latest that is waiting. NULL if there is none. */
BuildJob *job_find(const char *tenant, const char *name, const char *id);

/* Runs it in a fiber of `tasks`. */
int job_start(BuildJob *job, json_t *body, FiberGroup *tasks, Error *err);
