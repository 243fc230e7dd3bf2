#include "base/log_queue.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/str.h"

#define EXIT_TIMEOUT (5 * SEC)

/* Nothing here allocates, so the queue still works when memory has run out. */
static char ring[LOG_QUEUE_SIZE], outgoing[LOG_QUEUE_SIZE];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    const char *process_name;
    size_t start, length, dropped;
    bool has_writer, is_forked;
    atomic_bool is_busy; /* something has yet to be written */
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void write_out(Str bytes) {
    while (bytes.len > 0) {
        ssize_t n = write(STDERR_FILENO, bytes.ptr, bytes.len);
        if (n >= 0)
            bytes = str_skip(bytes, (size_t)n);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

/* Moves the oldest line to `copy`, or drops it if that is NULL. Returns its length. */
static size_t take_line(char *copy) {
    size_t length = 0;
    for (char c = 0; c != '\n' && length < queue.length; length++) {
        c = ring[(queue.start + length) % sizeof(ring)];
        if (copy)
            copy[length] = c;
    }
    queue.length -= length;
    /* While the reader keeps up, only the first page is ever touched. */
    queue.start = queue.length > 0 ? (queue.start + length) % sizeof(ring) : 0;
    return length;
}

static size_t take_drop_notice(void) {
    int length =
        snprintf(outgoing, sizeof(outgoing),
                 "{\"time\":\"%s\",\"role\":\"%s\",\"message\":\"lines were dropped, as stderr was not "
                 "read fast enough\",\"dropped\":%zu}\n",
                 timestamp_now().text, queue.process_name, queue.dropped);
    queue.dropped = 0;
    return (size_t)length;
}

/* One write for each line, as several processes share the descriptor. */
static void *write_lines(void *unused) {
    for (;;) {
        pthread_mutex_lock(&queue.lock);
        while (queue.length == 0 && queue.dropped == 0) {
            queue.is_busy = false;
            pthread_cond_wait(&queue.filled, &queue.lock);
        }
        size_t length = queue.dropped > 0 ? take_drop_notice() : take_line(outgoing);
        pthread_mutex_unlock(&queue.lock);
        write_out((Str){outgoing, length});
    }
    return NULL;
}

/* The thread starts with the first line, and so after the process has confined itself. It takes no signals.
 */
static bool start_writer(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, write_lines, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void add(Str text) {
    queue.is_busy = true;
    if (text.len > sizeof(ring)) {
        queue.dropped++;
        return;
    }
    for (; queue.length + text.len > sizeof(ring); queue.dropped++)
        take_line(NULL);
    for (size_t i = 0; i < text.len; i++)
        ring[(queue.start + queue.length++) % sizeof(ring)] = text.ptr[i];
}

/* Two kinds of process bypass the queue: a gateway, which may start no thread and whose stderr is
 * /dev/null; and a forked worker, which is free to block. */
static ssize_t enqueue(void *unused, const char *bytes, size_t length) {
    pthread_mutex_lock(&queue.lock);
    bool is_queued = !queue.is_forked && (queue.has_writer || (queue.has_writer = start_writer()));
    if (is_queued) {
        add((Str){bytes, length});
        pthread_cond_signal(&queue.filled);
    }
    pthread_mutex_unlock(&queue.lock);
    if (!is_queued)
        write_out((Str){bytes, length});
    return (ssize_t)length;
}

/* Takes no lock, as a signal handler calls it. */
static void drain(void) {
    for (usec_t deadline = after(EXIT_TIMEOUT); queue.is_busy && clock_now() < deadline;)
        poll(NULL, 0, 1);
}

static void drain_and_abort(int number) {
    drain();
    raise(number);
}

static void lock(void) {
    pthread_mutex_lock(&queue.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&queue.lock);
}

static void unlock_in_child(void) {
    queue.is_forked = true;
    queue.is_busy = false;
    unlock();
}

void log_queue_install(const char *process_name) {
    bool is_installed = queue.process_name;
    lock();
    queue.process_name = process_name;
    unlock();
    if (is_installed)
        return;

    /* Line buffered, so that a line reaches the queue whole however it was printed. */
    static char line[LOG_QUEUE_SIZE];
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = enqueue});
    if (!stream || setvbuf(stream, line, _IOLBF, sizeof(line)) != 0)
        abort();
    stderr = stream;
    pthread_atfork(lock, unlock, unlock_in_child);
    atexit(drain);
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = drain_and_abort, .sa_flags = SA_RESETHAND}, NULL);
}
