#include "test.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/expiry_timer.h"
#include "async/fiber.h"
#include "async/together.h"

typedef struct {
    Cond never;
    int waited, slept_after, slept_shielded;
} Outcome;

static int sleep_briefly(void *unused) {
    return fiber_sleep(MSEC);
}

static void wait_for_ever(void *argument) {
    Outcome *outcome = argument;
    outcome->waited = cond_wait(&outcome->never, NEVER);
    outcome->slept_after = sleep_briefly(NULL);
    outcome->slept_shielded = fiber_shielded(sleep_briefly, NULL);
}

static int stop_a_waiter(void *outcome) {
    _group_ FiberGroup group = {};
    fiber_spawn(&group, wait_for_ever, outcome);
    return fiber_group_wait_below(&group, 1, after(MSEC));
}

TEST(stopping_a_group_cancels_every_wait_that_is_not_shielded) {
    Outcome outcome = {.slept_shielded = 1};
    assert_fails(fiber_main(stop_a_waiter, &outcome), -ETIMEDOUT);
    assert_fails(outcome.waited, -ECANCELED);
    assert_fails(outcome.slept_after, -ECANCELED);
    assert_int_equal(outcome.slept_shielded, 0);
}

static void stay_busy(void *unused) {
    while (fiber_maybe_yield() == 0) {
    }
}

static void write_a_byte(void *fd) {
    assert_int_equal(write(*(int *)fd, "x", 1), 1);
}

static int read_a_byte(void *fd) {
    return (int)read(*(int *)fd, &(char){0}, 1);
}

static int block_on_a_thread(void *argument) {
    int *ends = argument;
    _group_ FiberGroup group = {};
    fiber_spawn(&group, write_a_byte, &ends[1]);
    fiber_spawn(&group, stay_busy, NULL);
    return fiber_offload(read_a_byte, &ends[0]);
}

TEST(neither_blocking_work_nor_a_busy_fiber_stops_the_others) {
    int ends[2];
    assert_ok(pipe(ends));
    assert_int_equal(fiber_main(block_on_a_thread, ends), 1);
}

static int name_thread(void *unused) {
    return gettid();
}

static int name_offload_thread(void *unused) {
    return fiber_offload(name_thread, NULL);
}

TEST(a_child_of_fork_does_not_wait_for_the_threads_of_its_parent) {
    assert_int_not_equal(fiber_main(name_offload_thread, NULL), gettid());
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(fiber_main(name_offload_thread, NULL) <= 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

typedef struct {
    Cond signal;
    bool has_ended;
} Meeting;

static int wait_and_fail(void *argument, Error *err) {
    Meeting *meeting = argument;
    TRY(cond_wait(&meeting->signal, NEVER));
    meeting->has_ended = true;
    return fail(err, -EIO, "later");
}

static int signal_and_fail(void *meeting, Error *err) {
    cond_broadcast(&((Meeting *)meeting)->signal);
    return fail(err, -ENOSPC, "sooner");
}

static int meet(void *err) {
    Meeting meeting = {};
    int r = RUN_TOGETHER(&meeting, err, wait_and_fail, signal_and_fail);
    return meeting.has_ended ? r : 0;
}

TEST(steps_that_run_together_all_end_and_give_the_first_failure) {
    Error err = {};
    assert_fails(fiber_main(meet, &err), -ENOSPC);
    assert_string_equal(err.message, "sooner");
}

static void wake_the_other(void *cond) {
    do
        cond_broadcast(cond);
    while (cond_wait(cond, NEVER) == 0);
}

static int sleep_beside_a_rally(void *unused) {
    Cond cond = {};
    _group_ FiberGroup group = {};
    fiber_spawn(&group, wake_the_other, &cond);
    fiber_spawn(&group, wake_the_other, &cond);
    return fiber_sleep(MSEC);
}

TEST(fibers_that_keep_waking_each_other_do_not_stop_the_timers) {
    assert_ok(fiber_main(sleep_beside_a_rally, NULL));
}

static void signal_once(void *cond) {
    cond_broadcast(cond);
}

static int sleep_after_a_wait_that_was_cut_short(void *timeout) {
    Cond cond = {};
    _group_ FiberGroup group = {};
    fiber_spawn(&group, signal_once, &cond);
    TRY(cond_wait(&cond, after(*(usec_t *)timeout)));

    usec_t deadline = after(20 * MSEC);
    assert_fails(cond_wait(&cond, deadline), -ETIMEDOUT);
    return clock_now() >= deadline;
}

TEST(the_deadline_of_an_earlier_wait_neither_hastens_nor_delays_the_next) {
    usec_t timeouts[] = {5 * MSEC, DAY};
    FOR_EACH(timeout, timeouts)
        assert_int_equal(fiber_main(sleep_after_a_wait_that_was_cut_short, timeout), true);
}

static void wait_briefly(void *cond) {
    assert_ok(cond_wait(cond, after(5 * MSEC)));
}

static int outlive_a_deadline(void *unused) {
    Cond cond = {};
    _group_ FiberGroup group = {};
    fiber_spawn(&group, wait_briefly, &cond);
    fiber_spawn(&group, signal_once, &cond);
    return fiber_sleep(20 * MSEC) ?: (int)group.count;
}

TEST(the_deadline_of_a_finished_fiber_does_not_start_it_again) {
    assert_int_equal(fiber_main(outlive_a_deadline, NULL), 0);
}

typedef struct {
    atomic_int running, most;
    Lock queue;
    size_t asked, done, order[200];
} Load;

static int count_threads(void *argument) {
    Load *load = argument;
    int now = ++load->running;
    for (int most = load->most; now > most && !atomic_compare_exchange_weak(&load->most, &most, now);) {
    }
    usleep(50 * MSEC);
    load->running--;
    return 0;
}

static void offload_one(void *load) {
    assert_ok(fiber_offload(count_threads, load));
}

typedef struct {
    Load *load;
    size_t number;
} Numbered;

static int note_number(void *argument) {
    const Numbered *job = argument;
    job->load->order[job->load->done++] = job->number;
    return 0;
}

static void queue_one(void *argument) {
    Load *load = argument;
    assert_ok(fiber_offload_in_order(&load->queue, note_number, &(Numbered){load, load->asked++}));
}

/* The group is stopped at once, so all of this work belongs to cancelled fibers. */
static int offload_many(void *argument) {
    Load *load = argument;
    _group_ FiberGroup group = {};
    FOR_EACH(place, load->order) {
        fiber_spawn(&group, offload_one, load);
        fiber_spawn(&group, queue_one, load);
    }
    return 0;
}

TEST(threads_are_bounded_and_a_queue_keeps_its_order) {
    Load load = {};
    assert_ok(fiber_main(offload_many, &load));
    assert_in_range(load.most, 2, MAX_OFFLOAD_THREADS);
    assert_int_equal(load.done, COUNT(load.order));
    for (size_t i = 0; i < load.done; i++)
        assert_int_equal(load.order[i], i);
}

typedef struct {
    Lock *lock;
    Buf *order;
    usec_t deadline;
    char name;
    int result;
    FiberGroup group;
} Contender;

static void contend(void *argument) {
    Contender *contender = argument;
    if ((contender->result = lock_acquire(contender->lock, contender->deadline)) < 0)
        return;
    buf_printf(contender->order, "%c", contender->name);
    lock_release(contender->lock);
}

static int run_contenders(void *unused) {
    Lock lock = {};
    _buf_ Buf order = {};
    Contender all[6];
    lock_hold(&lock);
    for (size_t i = 0; i < COUNT(all); i++) {
        all[i] = (Contender){&lock, &order, i == 2 ? 0 : NEVER, (char)('a' + i)};
        fiber_spawn(&all[i].group, contend, &all[i]);
    }
    assert_ok(fiber_group_wait_below(&all[2].group, 1, NEVER));
    fiber_group_stop(&all[5].group);

    /* The first is cancelled after it has been handed the lock, and must pass that on. */
    lock_release(&lock);
    fiber_group_cancel(&all[0].group);
    assert_ok(lock_acquire(&lock, NEVER));
    assert_str(buf_str(&order), "bde");
    assert_fails(all[0].result, -ECANCELED);
    assert_fails(all[2].result, -ETIMEDOUT);
    assert_fails(all[5].result, -ECANCELED);
    lock_release(&lock);
    assert_int_equal(lock.holders, 0);
    return 0;
}

TEST(a_lock_is_fair_and_survives_waiters_that_give_up) {
    assert_ok(fiber_main(run_contenders, NULL));
}

typedef struct {
    ExpiryTimer timer;
    int calls;
    usec_t due;
    Cond called;
} Expiring;

static usec_t count_expiry(void *context, usec_t now) {
    Expiring *expiring = context;
    cond_broadcast(&expiring->called);
    assert_true(now >= expiring->due);
    if (++expiring->calls == 1)
        return expiring->due = now + 5 * MSEC;
    if (expiring->calls == 2)
        expiry_timer_reschedule(&expiring->timer);
    return expiring->calls < 4 ? NEVER : now;
}

static int run_expiries(void *unused) {
    Expiring expiring = {};
    _group_ FiberGroup group = {};
    expiry_timer_start(&expiring.timer, &group, count_expiry, &expiring);
    while (expiring.calls < 3)
        assert_ok(cond_wait(&expiring.called, NEVER));
    assert_ok(fiber_sleep(10 * MSEC));
    assert_int_equal(expiring.calls, 3);

    /* From here on it is always due, and must still let us run and stop it. */
    expiry_timer_reschedule(&expiring.timer);
    while (expiring.calls < 6)
        assert_ok(cond_wait(&expiring.called, NEVER));
    return 0;
}

TEST(an_expiry_timer_runs_only_when_due_or_rescheduled) {
    assert_ok(fiber_main(run_expiries, NULL));
}
