/* Requests that are simplest as blocking code. Each runs in a child process, as the user that it names, and
 * guest init passes messages between that child and the host. */
#pragma once

#include "guest/loop.h"
#include "guest/request.h"

enum {
    WORKER_FD = 3
};

/* Runs in the child. It appends the fields of MSG_DONE to `result`. */
typedef int (*WorkerFunction)(Str fields, Buf *result, Error *err);

typedef struct {
    Handler handler; /* first */
    WorkerFunction work;
} Worker;

typedef struct {
    LoopFd child;
} WorkerState;

int worker_start(Request *request, Error *err);
int worker_step(Request *request, Error *err);
void worker_release(Request *request);

#define WORKER(kind, work) {{(kind), sizeof(WorkerState), worker_start, worker_step, worker_release}, (work)}

/* In the child. Both fail with -EPIPE once the host has closed the request. */
int worker_send(GuestMessage kind, Str payload);

/* The next MSG_DATA, valid until the next call; or nothing, after MSG_END. */
int worker_receive(Str *ret);
