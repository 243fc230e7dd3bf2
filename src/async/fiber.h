/* Fibers: straight-line code on one event loop. Every host process is written this way.
 *
 * A fiber runs until it yields, which it does whenever it has to wait. Between two yields no other fiber
 * runs, so shared data needs no lock; but after a yield anything may have changed. Throughout the source,
 * "Yields." marks the calls that can yield, and "Blocks." those that hold up the whole process.
 *
 * Every fiber belongs to a group. Stop the group before freeing anything that its fibers use.
 *
 * Cancellation is cooperative. Each wait of a cancelled fiber returns -ECANCELED, and the fiber unwinds as
 * for any other error. A wait whose deadline passes returns -ETIMEDOUT. */
#pragma once

#include <poll.h>

#include "base/clock.h"

typedef struct Fiber Fiber;
typedef struct Waiter Waiter;

/* A condition variable. Waiters check their condition in a loop. Zero is a valid initial state. */
typedef struct {
    LIST_HEAD(, Waiter) waiters;
} Cond;

/* Yields. */
int cond_wait(Cond *cond, usec_t deadline);

/* For destructors: waits even if the caller is cancelled. Yields. */
void cond_wait_shielded(Cond *cond);

void cond_broadcast(Cond *cond);

/* For work that yields and must not be interleaved. Fibers get the lock in the order that they asked. It is
 * not recursive, and any fiber may release it. Zero is a valid initial state.
 *
 *     _locked_ Lock *held = lock_hold(&lock);        cannot fail
 *
 *     TRY(lock_acquire(&lock, deadline));            can be cancelled, or time out
 *     _locked_ Lock *held = &lock;
 */
typedef struct {
    size_t holders;
    struct LockWaiter *first, *last;
} Lock;

/* After a failure the caller does not hold the lock. Yields, unless the lock is free. */
int lock_acquire(Lock *lock, usec_t deadline);

/* Waits even if the caller is cancelled, and returns `lock`. Yields, unless the lock is free. */
Lock *lock_hold(Lock *lock);

/* The same, for a lock that up to `limit` fibers may hold at once. */
Lock *lock_hold_shared(Lock *lock, size_t limit);

void lock_release(Lock *lock);
DEFINE_CLEANUP(Lock *, lock_release)
#define _locked_ _cleanup_(lock_releasep) __attribute__((unused))

/* Calls a function once, from the event loop, and so costs no fiber. The function must not yield. The caller
 * frees the timer, which also cancels it. For times on the wall clock, see async/expiry_timer.h. */
typedef struct Timer Timer;
Timer *timer_new(usec_t deadline, void (*function)(void *), void *argument);
void timer_free(Timer *timer);

/* Zero is a valid initial state. */
typedef struct {
    LIST_HEAD(, Fiber) fibers;
    size_t count;
    Cond shrunk;
} FiberGroup;

/* Runs the event loop, with `function` as the first fiber, until that returns. */
int fiber_main(int (*function)(void *), void *argument);

/* The new fiber starts when the caller next yields. It always runs, even if it is cancelled before then. */
void fiber_spawn(FiberGroup *group, void (*function)(void *), void *argument);

void fiber_group_cancel(FiberGroup *group);

/* Waits until fewer than `count` fibers remain. Yields. */
int fiber_group_wait_below(FiberGroup *group, size_t count, usec_t deadline);

/* Cancels the group and waits for it to end, even if the caller is itself cancelled. Yields. */
void fiber_group_stop(FiberGroup *group);
#define _group_ _cleanup_(fiber_group_stop)

/* These three yield. Outside a fiber they block instead. */
int fds_wait(struct pollfd *fds, size_t count, usec_t deadline);
int fd_wait(int fd, short events, usec_t deadline);
int fiber_sleep(usec_t duration);

/* A cheaper fd_wait() for input on a busy descriptor, which stays registered with the event loop between
 * waits. Free the watcher before closing the descriptor. */
typedef struct FdWatcher FdWatcher;
FdWatcher *fd_watcher_new(int fd);
void fd_watcher_free(FdWatcher *watcher);

/* Yields. */
int fd_watcher_wait(FdWatcher *watcher, usec_t deadline);

/* True if the event loop has seen no input since the last wait. False means that there may be some. */
bool fd_watcher_is_quiet(const FdWatcher *watcher);

/* Call this in a loop that might never have to wait, so that a busy peer cannot starve other fibers. Yields
 * once in many calls. Returns -ECANCELED if the fiber is cancelled. */
int fiber_maybe_yield(void);

/* Runs `function` with cancellation held off, for clean-up that has to wait. */
int fiber_shielded(int (*function)(void *), void *argument);

enum {
    MAX_OFFLOAD_THREADS = 64
};

/* Runs blocking work on a thread, and waits for it even if the caller is cancelled. Once MAX_OFFLOAD_THREADS
 * are busy, further work queues. Yields. */
int fiber_offload(int (*function)(void *), void *argument);

/* The same, but work on one `queue` runs one call at a time, in order. It does not count against
 * MAX_OFFLOAD_THREADS, so it never waits behind other work. Yields. */
int fiber_offload_in_order(Lock *queue, int (*function)(void *), void *argument);

/* For long offloaded work to poll: -ECANCELED once its fiber has been cancelled. */
int offload_check(void);
