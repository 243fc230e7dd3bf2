/* Fibers: straight-line code on one event loop.
 *
 * A fiber runs until it waits, so nothing needs a lock; but anything may have changed after a wait.
 * Every fiber belongs to a group, and a group is stopped before whatever its fibers use is freed.
 *
 * Stopping is cooperative: from then on each wait of the fiber returns -ECANCELED, and the fiber
 * unwinds as for any other error. A wait whose deadline passes returns -ETIMEDOUT. */
#pragma once

#include <poll.h>

#include "base/clock.h"

typedef struct Fiber Fiber;
typedef struct Waiter Waiter;

/* Something to wait for. Zero is a valid initial state. Waiters check their condition in a loop. */
typedef struct {
    LIST_HEAD(, Waiter) waiters;
} Cond;

int cond_wait(Cond *cond, usec_t deadline);
void cond_broadcast(Cond *cond);

/* For destructors: waits even if the caller is cancelled. */
void cond_wait_shielded(Cond *cond);

/* Lets a limited number of fibers hold it, in the order that they came. Zero is a valid initial state. */
typedef struct {
    size_t holders;
    struct SemaphoreWaiter *first, *last;
} Lock;

/* Waits even if the caller is cancelled. Returns `semaphore`, for a variable marked _locked_. */
Lock *lock_hold_shared(Lock *semaphore, size_t limit);
void lock_release(Lock *semaphore);
DEFINE_CLEANUP(Lock *, lock_release)
#define _locked_ _cleanup_(lock_releasep) __attribute__((unused))

/* Calls a function from the loop, and so takes no fiber. The function must not wait. */
typedef struct Timer Timer;
Timer *timer_new(usec_t deadline, void (*function)(void *), void *argument);
void timer_free(Timer *timer);

typedef struct {
    LIST_HEAD(, Fiber) fibers;
    size_t count;
    Cond shrunk;
} FiberGroup;

/* Runs `function` as the first fiber, until it returns. */
int fiber_main(int (*function)(void *), void *argument);

/* The new fiber starts when the caller next waits. It always runs, even if cancelled before then. */
void fiber_spawn(FiberGroup *group, void (*function)(void *), void *argument);

void fiber_group_cancel(FiberGroup *group);

/* Waits until fewer than `count` fibers remain. */
int fiber_group_wait_below(FiberGroup *group, size_t count, usec_t deadline);

/* Cancels the group and waits for it to end, even if the caller is itself cancelled. */
void fiber_group_stop(FiberGroup *group);
#define _group_ _cleanup_(fiber_group_stop)

/* These two also work outside a fiber, where they block the process. */
int fds_wait(struct pollfd *fds, size_t count, usec_t deadline);
int fd_wait(int fd, short events, usec_t deadline);

/* For a descriptor that is waited on again and again: between waits it stays known to the kernel, unless
 * input comes. It must be freed before that is closed. */
typedef struct FdWatcher FdWatcher;
FdWatcher *fd_watcher_new(int fd);
int fd_watcher_wait(FdWatcher *lookout, usec_t deadline);

/* Whether it is known that no input had come unawaited when the loop last looked. */
bool fd_watcher_is_quiet(const FdWatcher *lookout);
void fd_watcher_free(FdWatcher *lookout);

int fiber_sleep(usec_t duration);

/* Called before I/O that might never have to wait, so that a busy peer cannot starve the others. */
int fiber_maybe_yield(void);

/* Runs clean-up that must be able to wait even if the fiber has been cancelled. */
int fiber_shielded(int (*function)(void *), void *argument);

enum {
    MAX_OFFLOAD_THREADS = 64
};

/* Runs blocking work on a thread, and waits for it even if cancelled. Once MAX_OFFLOAD_THREADS are busy,
 * further work waits its turn. */
int fiber_offload(int (*function)(void *), void *argument);

/* As that, but one at a time and in the order of the calls. It never waits behind work in another queue. */
int fiber_offload_in_order(Lock *queue, int (*function)(void *), void *argument);

/* For long work on such a thread: -ECANCELED once its fiber has been cancelled. */
int offload_check(void);
