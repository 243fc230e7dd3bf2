/* Each fiber has its own stack, with a guard area below it. The scheduler runs on the thread's stack, as a
 * libevent callback: it takes ready fibers in order, and switches to each until that one yields. A fiber
 * always switches back to the scheduler, never to another fiber.
 *
 * Every wait is built on park(). The fiber registers somewhere (a Cond, a descriptor, its alarm), switches
 * out, and checks its condition again when woken. So a needless wake-up is harmless, and cancelling a fiber
 * is just a flag and a wake-up.
 *
 * makecontext() starts a fiber. Later switches use _longjmp(), which makes no system call. Its fortified form
 * refuses to change stacks, so fortification is off in this file. */
#undef _FORTIFY_SOURCE

#include "async/fiber.h"

#include <assert.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "async/threads.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    STACK_SIZE = 512 * KIB, /* address space; only the pages touched cost memory */
    GUARD_SIZE = 64 * KIB,
    MAX_WAITED_FDS = 16,
    IO_PER_TURN = 64,
    TURNS_PER_POLL = 256,
    MAX_SPARE_FIBERS = 256,
};

typedef struct {
    jmp_buf registers;
    const void *stack;
    size_t stack_size;
} Context;

struct Fiber {
    Context context;
    char *mapping;
    struct event alarm;
    usec_t alarm_time; /* NEVER unless it is set */
    void (*function)(void *);
    void *argument;
    FiberGroup *group;
    LIST_ENTRY(Fiber) link;
    TAILQ_ENTRY(Fiber) ready_link;
    unsigned io_this_turn;
    bool started, ready, cancelled, shielded, finished;
};

struct Waiter {
    Fiber *fiber;
    bool signalled;
    LIST_ENTRY(Waiter) link;
};

static struct event_base *loop;
static Context scheduler;
static Fiber *current;

/* The fibers that can run, in the order that they were woken. `round_event` runs them. */
static TAILQ_HEAD(, Fiber) ready;
static struct event round_event;
static bool is_round_due;

/* Finished fibers are kept for a second, to be reused, since a new stack costs more than most requests do. */
static FiberGroup spare_fibers;
static struct event spare_timer;

/* AddressSanitizer has to be told of each change of stack. These are NULL without it. */
void __sanitizer_start_switch_fiber(void **saved, const void *stack, size_t size) __attribute__((weak));
void __sanitizer_finish_switch_fiber(void *saved, const void **stack, size_t *size) __attribute__((weak));

static void asan_start_switch(void **saved, const Context *to) {
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(saved, to->stack, to->stack_size);
}

static void asan_finish_switch(void *saved, Context *from) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved, &from->stack, &from->stack_size);
}

static void switch_context(Context *from, Context *to);

static void fiber_entry(void) {
    asan_finish_switch(NULL, &scheduler);
    for (;;) {
        current->function(current->argument);
        current->finished = true;
        switch_context(&current->context, &scheduler);
    }
}

static void enter(Fiber *fiber) {
    if (fiber->started)
        _longjmp(fiber->context.registers, 1);

    static ucontext_t start;
    fiber->started = true;
    getcontext(&start);
    start.uc_stack = (stack_t){.ss_sp = fiber->mapping + GUARD_SIZE, .ss_size = STACK_SIZE};
    makecontext(&start, fiber_entry, 0);
    setcontext(&start);
}

static void switch_context(Context *from, Context *to) {
    void *saved = NULL;
    if (_setjmp(from->registers) == 0) {
        asan_start_switch(&saved, to);
        if (to == &scheduler)
            _longjmp(scheduler.registers, 1);
        enter(current);
    }
    asan_finish_switch(saved, to);
}

static void join(Fiber *fiber, FiberGroup *group) {
    fiber->group = group;
    LIST_INSERT_HEAD(&group->fibers, fiber, link);
    group->count++;
}

static void leave(Fiber *fiber) {
    LIST_REMOVE(fiber, link);
    fiber->group->count--;
}

static void fiber_free(Fiber *fiber) {
    event_del(&fiber->alarm);
    munmap(fiber->mapping, GUARD_SIZE + STACK_SIZE);
    free(fiber);
}

static void free_spare_fibers(evutil_socket_t fd, short what, void *unused) {
    for (Fiber *fiber = LIST_FIRST(&spare_fibers.fibers), *next; fiber; fiber = next) {
        next = LIST_NEXT(fiber, link);
        fiber_free(fiber);
    }
    spare_fibers = (FiberGroup){};
}

static void run_fiber(Fiber *fiber) {
    TAILQ_REMOVE(&ready, fiber, ready_link);
    fiber->ready = false;
    current = fiber;
    fiber->io_this_turn = 0;
    switch_context(&scheduler, &fiber->context);
    current = NULL;
    if (!fiber->finished)
        return;

    leave(fiber);
    cond_broadcast(&fiber->group->shrunk);
    if (spare_fibers.count == MAX_SPARE_FIBERS) {
        fiber_free(fiber);
        return;
    }
    join(fiber, &spare_fibers);
    if (!evtimer_pending(&spare_timer, NULL))
        evtimer_add(&spare_timer, &(struct timeval){.tv_sec = 1});
}

/* Runs a bounded number of fibers. Otherwise fibers that keep waking each other would starve descriptors
 * and timers. */
static void run_round(evutil_socket_t fd, short what, void *unused) {
    for (int turn = 0; turn < TURNS_PER_POLL && !TAILQ_EMPTY(&ready) && !event_base_got_break(loop); turn++)
        run_fiber(TAILQ_FIRST(&ready));
    is_round_due = !TAILQ_EMPTY(&ready);
    if (is_round_due)
        evtimer_add(&round_event, &(struct timeval){});
}

static void wake(Fiber *fiber) {
    if (fiber->ready || fiber->finished || fiber == current)
        return;
    fiber->ready = true;
    TAILQ_INSERT_TAIL(&ready, fiber, ready_link);
    if (!is_round_due)
        event_active(&round_event, EV_TIMEOUT, 1);
    is_round_due = true;
}

static void on_alarm(evutil_socket_t fd, short what, void *argument) {
    Fiber *fiber = argument;
    fiber->alarm_time = NEVER;
    wake(fiber);
}

static void schedule(struct event *event, usec_t deadline) {
    usec_t now = clock_now(), left = deadline > now ? deadline - now : 0;
    evtimer_add(event, (&(struct timeval){(time_t)(left / SEC), (suseconds_t)(left % SEC)}));
}

/* Yields until woken or until `deadline`, and may return early. Few deadlines are ever reached, so the alarm
 * is moved only if it has to ring sooner. */
static void park(usec_t deadline) {
    assert(current);
    if (deadline < current->alarm_time) {
        schedule(&current->alarm, deadline);
        current->alarm_time = deadline;
    }
    switch_context(&current->context, &scheduler);
}

static bool is_cancelled(void) {
    return current->cancelled && !current->shielded;
}

static int park_until(const bool *is_over, usec_t deadline, bool cancellable) {
    for (bool first = true;; first = false) {
        if (cancellable && is_cancelled())
            return -ECANCELED;
        if (*is_over)
            return 0;
        if (!first && clock_now() >= deadline)
            return -ETIMEDOUT;
        park(deadline);
    }
}

static int wait_for_signal(Cond *cond, usec_t deadline, bool cancellable) {
    Waiter waiter = {.fiber = current};
    LIST_INSERT_HEAD(&cond->waiters, &waiter, link);
    int r = park_until(&waiter.signalled, deadline, cancellable);
    if (!waiter.signalled)
        LIST_REMOVE(&waiter, link);
    return r; /* NOLINT(clang-analyzer-core.StackAddressEscape): a signalled waiter is off the list */
}

int cond_wait(Cond *cond, usec_t deadline) {
    return wait_for_signal(cond, deadline, true);
}

void cond_wait_shielded(Cond *cond) {
    wait_for_signal(cond, NEVER, false);
}

void cond_broadcast(Cond *cond) {
    for (Waiter *waiter; (waiter = LIST_FIRST(&cond->waiters));) {
        LIST_REMOVE(waiter, link);
        waiter->signalled = true;
        wake(waiter->fiber);
    }
}

/* Lives on the waiting fiber's stack. */
typedef struct LockWaiter {
    bool is_granted;
    Cond granted;
    struct LockWaiter *previous, *next;
} LockWaiter;

static void dequeue(Lock *lock, const LockWaiter *waiter) {
    *(waiter->previous ? &waiter->previous->next : &lock->first) = waiter->next;
    *(waiter->next ? &waiter->next->previous : &lock->last) = waiter->previous;
}

static int acquire(Lock *lock, size_t limit, usec_t deadline, bool cancellable) {
    if (lock->holders < limit) {
        lock->holders++;
        return 0;
    }
    LockWaiter waiter = {.previous = lock->last};
    *(lock->last ? &lock->last->next : &lock->first) = &waiter;
    lock->last = &waiter;
    int r = wait_for_signal(&waiter.granted, deadline, cancellable);
    if (!waiter.is_granted)
        dequeue(lock, &waiter);
    else if (r < 0)
        lock_release(lock); /* cancelled just as it was handed the lock */
    return r;               /* NOLINT(clang-analyzer-core.StackAddressEscape): the waiter is off the list */
}

int lock_acquire(Lock *lock, usec_t deadline) {
    return acquire(lock, 1, deadline, true);
}

Lock *lock_hold(Lock *lock) {
    return lock_hold_shared(lock, 1);
}

Lock *lock_hold_shared(Lock *lock, size_t limit) {
    acquire(lock, limit, NEVER, false);
    return lock;
}

/* The lock goes straight to the first waiter, so that no newcomer can jump the queue. */
void lock_release(Lock *lock) {
    LockWaiter *waiter = lock->first;
    if (!waiter) {
        lock->holders--;
        return;
    }
    dequeue(lock, waiter);
    waiter->is_granted = true;
    cond_broadcast(&waiter->granted);
}

struct Timer {
    struct event event;
    void (*function)(void *);
    void *argument;
};

static void on_timer(evutil_socket_t fd, short what, void *argument) {
    const Timer *timer = argument;
    timer->function(timer->argument);
}

Timer *timer_new(usec_t deadline, void (*function)(void *), void *argument) {
    Timer *timer = NEW(Timer);
    *timer = (Timer){.function = function, .argument = argument};
    evtimer_assign(&timer->event, loop, on_timer, timer);
    if (deadline != NEVER)
        schedule(&timer->event, deadline);
    return timer;
}

void timer_free(Timer *timer) {
    if (timer)
        event_del(&timer->event);
    free(timer);
}

static Fiber *fiber_new(void) {
    char *mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, GUARD_SIZE, PROT_NONE) < 0)
        abort();

    Fiber *fiber = NEW(Fiber);
    *fiber = (Fiber){
        .context = {.stack = mapping + GUARD_SIZE, .stack_size = STACK_SIZE},
        .mapping = mapping,
        .alarm_time = NEVER,
    };
    evtimer_assign(&fiber->alarm, loop, on_alarm, fiber);
    return fiber;
}

void fiber_spawn(FiberGroup *group, void (*function)(void *), void *argument) {
    Fiber *fiber = LIST_FIRST(&spare_fibers.fibers);
    if (fiber)
        leave(fiber);
    else
        fiber = fiber_new();
    fiber->function = function;
    fiber->argument = argument;
    fiber->cancelled = fiber->finished = false;
    join(fiber, group);
    wake(fiber);
}

void fiber_group_cancel(FiberGroup *group) {
    Fiber *fiber;
    LIST_FOREACH(fiber, &group->fibers, link) {
        fiber->cancelled = true;
        wake(fiber);
    }
}

int fiber_group_wait_below(FiberGroup *group, size_t count, usec_t deadline) {
    while (group->count >= count)
        TRY(cond_wait(&group->shrunk, deadline));
    return 0;
}

void fiber_group_stop(FiberGroup *group) {
    while (group->count > 0) {
        fiber_group_cancel(group);
        cond_wait_shielded(&group->shrunk);
    }
}

typedef struct {
    struct event event;
    struct pollfd *poll;
    Waiter *waiter;
} FdWait;

static void on_ready(evutil_socket_t fd, short what, void *argument) {
    FdWait *entry = argument;
    entry->poll->revents = (short)((what & EV_READ ? POLLIN : 0) | (what & EV_WRITE ? POLLOUT : 0));
    entry->waiter->signalled = true;
    wake(entry->waiter->fiber);
}

static int wait_for_fds(struct pollfd *fds, size_t count, usec_t deadline, bool cancellable) {
    FdWait waits[MAX_WAITED_FDS];
    Waiter waiter = {.fiber = current};
    int r = 0;
    assert(count <= MAX_WAITED_FDS);

    for (size_t i = 0; i < count; i++) {
        short what =
            (short)((fds[i].events & POLLIN ? EV_READ : 0) | (fds[i].events & POLLOUT ? EV_WRITE : 0));
        fds[i].revents = 0;
        waits[i] = (FdWait){.poll = &fds[i], .waiter = &waiter};
        event_assign(&waits[i].event, loop, fds[i].fd, what, on_ready, &waits[i]);
        if (event_add(&waits[i].event, NULL) < 0)
            r = -EBADF;
    }
    if (r == 0)
        r = park_until(&waiter.signalled, deadline, cancellable);
    for (size_t i = 0; i < count; i++)
        event_del(&waits[i].event);
    return r;
}

int fds_wait(struct pollfd *fds, size_t count, usec_t deadline) {
    if (current)
        return wait_for_fds(fds, count, deadline, true);
    int n = (int)TEMP_FAILURE_RETRY(poll(fds, count, milliseconds_until(deadline)));
    return n < 0 ? negative_errno() : n == 0 ? -ETIMEDOUT : 0;
}

int fd_wait(int fd, short events, usec_t deadline) {
    return fds_wait(&(struct pollfd){.fd = fd, .events = events}, 1, deadline);
}

struct FdWatcher {
    struct event event;
    Cond readable;
};

static void on_readable(evutil_socket_t fd, short what, void *argument) {
    FdWatcher *watcher = argument;
    if (LIST_EMPTY(&watcher->readable.waiters))
        event_del(&watcher->event);
    cond_broadcast(&watcher->readable);
}

FdWatcher *fd_watcher_new(int fd) {
    FdWatcher *watcher = NEW(FdWatcher);
    event_assign(&watcher->event, loop, fd, EV_READ | EV_PERSIST, on_readable, watcher);
    return watcher;
}

int fd_watcher_wait(FdWatcher *watcher, usec_t deadline) {
    if (!fd_watcher_is_quiet(watcher) && event_add(&watcher->event, NULL) < 0)
        return -EBADF;
    return cond_wait(&watcher->readable, deadline);
}

bool fd_watcher_is_quiet(const FdWatcher *watcher) {
    return event_pending(&watcher->event, EV_READ, NULL);
}

void fd_watcher_free(FdWatcher *watcher) {
    if (watcher)
        event_del(&watcher->event);
    free(watcher);
}

int fiber_sleep(usec_t duration) {
    int r = fds_wait(NULL, 0, after(duration));
    return r == -ETIMEDOUT ? 0 : r;
}

int fiber_maybe_yield(void) {
    if (!current)
        return 0;
    if (++current->io_this_turn > IO_PER_TURN)
        park(0);
    return is_cancelled() ? -ECANCELED : 0;
}

int fiber_shielded(int (*function)(void *), void *argument) {
    bool was_shielded = current->shielded;
    current->shielded = true;
    int r = function(argument);
    current->shielded = was_shielded;
    return r;
}

typedef struct {
    ThreadJob on_thread;
    int (*function)(void *);
    void *argument;
    int result;
    atomic_bool is_cancelled;
} Job;

static _Thread_local Job *current_job;

int offload_check(void) {
    return current_job && current_job->is_cancelled ? -ECANCELED : 0;
}

static void run_on_thread(ThreadJob *on_thread) {
    Job *job = current_job = (Job *)on_thread;
    job->result = job->function(job->argument);
    current_job = NULL;
}

static int offload(Lock *queue, size_t threads, int (*function)(void *), void *argument) {
    if (!current)
        return function(argument);

    _locked_ Lock *held = lock_hold_shared(queue, threads);
    _close_ int done = eventfd(0, EFD_CLOEXEC);
    if (done < 0)
        return negative_errno();
    Job job = {{run_on_thread, done}, function, argument};
    TRY(thread_job_start(&job.on_thread));
    int r = fd_wait(done, POLLIN, NEVER);
    job.is_cancelled = r == -ECANCELED;
    if (r < 0)
        wait_for_fds(&(struct pollfd){.fd = done, .events = POLLIN}, 1, NEVER, false);
    eventfd_t count;
    TEMP_FAILURE_RETRY(eventfd_read(done, &count)); /* which blocks only if the event loop could not wait */
    return job.result;
}

int fiber_offload(int (*function)(void *), void *argument) {
    static Lock shared;
    return offload(&shared, MAX_OFFLOAD_THREADS, function, argument);
}

int fiber_offload_in_order(Lock *queue, int (*function)(void *), void *argument) {
    return offload(queue, 1, function, argument);
}

static void run_first(void *argument) {
    Job *job = argument;
    job->result = job->function(job->argument);
    event_base_loopbreak(loop);
}

int fiber_main(int (*function)(void *), void *argument) {
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_IGNORE_ENV);
    loop = event_base_new_with_config(config);
    event_config_free(config);
    if (!loop)
        return -EMFILE;

    Job job = {.function = function, .argument = argument, .result = -EDEADLK};
    FiberGroup group = {};
    TAILQ_INIT(&ready);
    is_round_due = false;
    evtimer_assign(&round_event, loop, run_round, NULL);
    evtimer_assign(&spare_timer, loop, free_spare_fibers, NULL);
    fiber_spawn(&group, run_first, &job);
    event_base_dispatch(loop);
    free_spare_fibers(-1, 0, NULL);
    event_base_free(TAKE(loop));
    return job.result;
}
