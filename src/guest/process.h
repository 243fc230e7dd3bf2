/* The commands that the host has started.
 *
 * Each runs in a cgroup of its own, so that a kill reaches every descendant. The last of its output is kept
 * in a bounded buffer. One request may own a process (FLAG_OWN). While it does, no byte is dropped before the
 * owner has read it: the process waits instead. Once a process has ended, whatever its children still write
 * is discarded. */
#pragma once

#include "guest/loop.h"
#include "guest/output.h"
#include "guest/spawn.h"

typedef struct Process {
    uint64_t serial;
    pid_t pid;
    uint64_t flags;
    Buf summary; /* USER, TIME, the first ARGs and METADATA */
    char *cgroup;
    LoopFd input, pipes[2], report;
    Buf failure; /* a SpawnReport, or nothing */
    uint64_t input_offset;
    Output output;

    usec_t deadline;
    bool ended, timed_out;
    int status;

    const void *owner;
    uint64_t owner_offset;
    usec_t held_until; /* until then it waits as for an owner, because the last one may come back */

    unsigned users; /* references held by requests */
    bool forgotten; /* no longer listed or found; freed once nothing uses it */
    TAILQ_ENTRY(Process) link;
} Process;

int processes_init(void);
void processes_step(void);

/* Stops waiting for lost owners. Their processes carry on as if they had been detached. */
void processes_disown(void);

/* 0 while a command runs, and otherwise the time since the last one ended. FLAG_SERVICE ones do not count. */
usec_t processes_idle_time(void);

/* Both give a reference, for process_release(). */
int process_start(Str fields, Process **ret, Error *err);
int process_find(uint64_t pid, Process **ret, Error *err);
void process_release(Process *process);

/* The oldest that started after the one with `serial`, or NULL. */
const Process *process_after(uint64_t serial);

/* SIGKILL goes to every descendant; other signals go to the process group. */
void process_signal(Process *process, int signal);

/* Appends its PID and FLAGS and, once it has ended, its EXIT_CODE or SIGNAL. */
void process_describe(const Process *process, Buf *fields);
