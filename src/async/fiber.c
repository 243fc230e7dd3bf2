/* makecontext() sets a fiber up; after that switches use _longjmp(), which makes no system call.
 * Its fortified form refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "async/fiber.h"

#include <assert.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    STACK_SIZE = 512 * KIB, /* address space; only the pages touched cost memory */
    GUARD_SIZE = 64 * KIB,
    MAX_WAITED_FDS = 16,
    IO_PER_TURN = 64,
    TURNS_PER_POLL = 256,
    MAX_RESTING = 256,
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

/* The fibers that can run, in the order that they were woken. One event of the loop's runs them. */
static TAILQ_HEAD(, Fiber) ready;
static struct event round_of_turns;
static bool is_round_due;

/* Finished fibers wait a second for more work, since a new stack costs more than most requests do. */
static FiberGroup resting;
static struct event rest_timer;

/* AddressSanitizer has to be told of each change of stack. These are NULL without it. */
void __sanitizer_start_switch_fiber(void **saved, const void *stack, size_t size) __attribute__((weak));
void __sanitizer_finish_switch_fiber(void *saved, const void **stack, size_t *size) __attribute__((weak));

static void announce_departure(void **saved, const Context *to) {
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(saved, to->stack, to->stack_size);
}

static void announce_arrival(void *saved, Context *from) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved, &from->stack, &from->stack_size);
}

static void switch_context(Context *from, Context *to);

static void fiber_entry(void) {
    announce_arrival(NULL, &scheduler);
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
        announce_departure(&saved, to);
        if (to == &scheduler)
            _longjmp(scheduler.registers, 1);
        enter(current);
    }
    announce_arrival(saved, to);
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

static void free_resting(evutil_socket_t fd, short what, void *unused) {
    for (Fiber *fiber = LIST_FIRST(&resting.fibers), *next; fiber; fiber = next) {
        next = LIST_NEXT(fiber, link);
        fiber_free(fiber);
    }
    resting = (FiberGroup){};
}

static void give_turn(Fiber *fiber) {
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
    if (resting.count == MAX_RESTING) {
        fiber_free(fiber);
        return;
    }
    join(fiber, &resting);
    if (!evtimer_pending(&rest_timer, NULL))
        evtimer_add(&rest_timer, &(struct timeval){.tv_sec = 1});
}

/* A round has an end, or fibers that keep waking each other would keep the loop from its descriptors and
 * timers. */
static void run_round(evutil_socket_t fd, short what, void *unused) {
    for (int turn = 0; turn < TURNS_PER_POLL && !TAILQ_EMPTY(&ready) && !event_base_got_break(loop); turn++)
        give_turn(TAILQ_FIRST(&ready));
    is_round_due = !TAILQ_EMPTY(&ready);
    if (is_round_due)
        evtimer_add(&round_of_turns, &(struct timeval){});
}

static void wake(Fiber *fiber) {
    if (fiber->ready || fiber->finished || fiber == current)
        return;
    fiber->ready = true;
    TAILQ_INSERT_TAIL(&ready, fiber, ready_link);
    if (!is_round_due)
        event_active(&round_of_turns, EV_TIMEOUT, 1);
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

/* Gives way until woken or until `deadline`, and may return early: few deadlines are ever reached, so the
 * alarm is left as it is unless it has to come sooner. */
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

struct SemaphoreWaiter {
    Cond turn;
    struct SemaphoreWaiter *next;
};

Lock *lock_hold_shared(Lock *semaphore, size_t limit) {
    if (semaphore->holders < limit) {
        semaphore->holders++;
        return semaphore;
    }
    struct SemaphoreWaiter waiter = {};
    *(semaphore->first ? &semaphore->last->next : &semaphore->first) = &waiter;
    semaphore->last = &waiter;
    cond_wait_shielded(&waiter.turn);
    return semaphore; /* NOLINT(clang-analyzer-core.StackAddressEscape): the waiter is off the list */
}

/* The place goes straight to the first waiter, so that no newcomer can take it. */
void lock_release(Lock *semaphore) {
    struct SemaphoreWaiter *waiter = semaphore->first;
    if (!waiter) {
        semaphore->holders--;
        return;
    }
    semaphore->first = waiter->next;
    cond_broadcast(&waiter->turn);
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
    Fiber *fiber = LIST_FIRST(&resting.fibers);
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
} Watch;

static void on_ready(evutil_socket_t fd, short what, void *argument) {
    Watch *watch = argument;
    watch->poll->revents = (short)((what & EV_READ ? POLLIN : 0) | (what & EV_WRITE ? POLLOUT : 0));
    watch->waiter->signalled = true;
    wake(watch->waiter->fiber);
}

static int wait_for_fds(struct pollfd *fds, size_t count, usec_t deadline, bool cancellable) {
    Watch watches[MAX_WAITED_FDS];
    Waiter waiter = {.fiber = current};
    int r = 0;
    assert(count <= MAX_WAITED_FDS);

    for (size_t i = 0; i < count; i++) {
        short what =
            (short)((fds[i].events & POLLIN ? EV_READ : 0) | (fds[i].events & POLLOUT ? EV_WRITE : 0));
        fds[i].revents = 0;
        watches[i] = (Watch){.poll = &fds[i], .waiter = &waiter};
        event_assign(&watches[i].event, loop, fds[i].fd, what, on_ready, &watches[i]);
        if (event_add(&watches[i].event, NULL) < 0)
            r = -EBADF;
    }
    if (r == 0)
        r = park_until(&waiter.signalled, deadline, cancellable);
    for (size_t i = 0; i < count; i++)
        event_del(&watches[i].event);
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
    FdWatcher *lookout = argument;
    if (LIST_EMPTY(&lookout->readable.waiters))
        event_del(&lookout->event);
    cond_broadcast(&lookout->readable);
}

FdWatcher *fd_watcher_new(int fd) {
    FdWatcher *lookout = NEW(FdWatcher);
    event_assign(&lookout->event, loop, fd, EV_READ | EV_PERSIST, on_readable, lookout);
    return lookout;
}

int fd_watcher_wait(FdWatcher *lookout, usec_t deadline) {
    if (!fd_watcher_is_quiet(lookout) && event_add(&lookout->event, NULL) < 0)
        return -EBADF;
    return cond_wait(&lookout->readable, deadline);
}

bool fd_watcher_is_quiet(const FdWatcher *lookout) {
    return event_pending(&lookout->event, EV_READ, NULL);
}

void fd_watcher_free(FdWatcher *lookout) {
    if (lookout)
        event_del(&lookout->event);
    free(lookout);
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
    int (*function)(void *);
    void *argument;
    int result;
    int done_fd;
    atomic_bool is_cancelled;
} Job;

static _Thread_local Job *offloaded;

int offload_check(void) {
    return offloaded && offloaded->is_cancelled ? -ECANCELED : 0;
}

static void *run_on_thread(void *argument) {
    Job *job = offloaded = argument;
    job->result = job->function(job->argument);
    eventfd_write(job->done_fd, 1);
    return NULL;
}

static int offload(Lock *queue, size_t threads, int (*function)(void *), void *argument) {
    if (!current)
        return function(argument);

    _locked_ Lock *turn = lock_hold_shared(queue, threads);
    _close_ int done = eventfd(0, EFD_CLOEXEC);
    if (done < 0)
        return negative_errno();
    Job job = {.function = function, .argument = argument, .done_fd = done};
    pthread_t thread;
    TRY(-pthread_create(&thread, NULL, run_on_thread, &job));
    job.is_cancelled = fd_wait(done, POLLIN, NEVER) == -ECANCELED;
    wait_for_fds(&(struct pollfd){.fd = done, .events = POLLIN}, 1, NEVER, false);
    pthread_join(thread, NULL);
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
    evtimer_assign(&round_of_turns, loop, run_round, NULL);
    evtimer_assign(&rest_timer, loop, free_resting, NULL);
    fiber_spawn(&group, run_first, &job);
    event_base_dispatch(loop);
    free_resting(-1, 0, NULL);
    event_base_free(TAKE(loop));
    return job.result;
}
