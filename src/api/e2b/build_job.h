/* A build as E2B's clients know it. They announce it, upload its files, start it, and then poll its log. Jobs
 * are kept only in memory: what lasts is the template. */
#pragma once

#include "api/server.h"
#include "crypto/primitives.h"

typedef enum {
    JOB_WAITING,
    JOB_BUILDING,
    JOB_READY,
    JOB_ERROR,
} JobState;

typedef struct {
    char text[37];
} Uuid;

/* From the first 32 digits. */
Uuid uuid_from_hex(const char *hex);

typedef struct BuildJob {
    Uuid id;
    RandomHex secret; /* behind its upload links */
    Server *server;
    char tenant[TENANT_MAX + 1], key[16];
    char name[64];
    json_t *tags;  /* ours; there is at least one */
    json_t *sizes; /* those of a plan that it asks for */
    json_t *order;
    usec_t expires; /* from when it can be neither started nor uploaded to */

    JobState state;
    json_t *log; /* of {"timestamp", "level", "message"} */
    size_t log_size;
    Buf line;      /* of output, not yet whole */
    char step[16]; /* the one in hand, or that failed */
    Error failure;
    LIST_ENTRY(BuildJob) link;
} BuildJob;

/* A job is borrowed until the caller next waits. */
BuildJob *job_new(Server *server, const Caller *caller, const char *name, json_t *tags, json_t *sizes);

/* With no `tenant`, in any. With no `id`, the latest that is waiting. NULL if there is none. */
BuildJob *job_find(const char *tenant, const char *name, const char *id);

int job_start(BuildJob *job, json_t *order, Error *err);
