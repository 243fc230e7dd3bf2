#include "guest/process.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"
#include "guest/cgroup.h"
#include "protocol/guest.h"

enum {
    MAX_RUNNING = 1024,
    MAX_ENDED = 64,
    READ_SIZE = 64 * KIB,
    MAX_SUMMARY = 4 * KIB,
    TERMINAL_BACKLOG = 128 * KIB, /* more than a terminal can hold */

    /* An owner that comes back asks for what was in flight to it, so that must still be there. */
    MAX_AHEAD = OUTPUT_KEPT / 8,
};

static TAILQ_HEAD(, Process) processes = TAILQ_HEAD_INITIALIZER(processes);
static size_t n_running, n_ended;
static uint64_t last_serial;
static usec_t last_exit;
static LoopFd child_signals;

int processes_init(void) {
    loop_fd_start(&child_signals, TRY(SIGNALS_OPEN(SIGCHLD)));
    return 0;
}

static int spawn_in_cgroup(Str fields, char **path, Child *ret, Error *err) {
    _close_ int cgroup = TRY(command_cgroup_create(path, err));
    int r = spawn(fields, cgroup, ret, err);
    if (r < 0)
        rmdir(*path);
    return r;
}

static void summarize(Str fields, Buf *summary) {
    field_put(summary, TAG_USER, str_head(field_get(fields, TAG_USER), MAX_SUMMARY));
    field_put_uint(summary, TAG_TIME, clock_wall());
    for (Str rest = fields, argument;
         buf_len(summary) < MAX_SUMMARY && field_next(&rest, TAG_ARG, &argument);)
        field_put(summary, TAG_ARG, str_head(argument, MAX_SUMMARY));
    field_put(summary, TAG_METADATA, str_head(field_get(fields, TAG_METADATA), GUEST_MAX_METADATA));
}

int process_start(Str fields, Process **ret, Error *err) {
    if (n_running == MAX_RUNNING)
        return fail(err, -EAGAIN, "the sandbox is running %d commands already; wait for one to end",
                    MAX_RUNNING);

    Child child;
    _free_ char *cgroup = NULL;
    TRY(spawn_in_cgroup(fields, &cgroup, &child, err));

    usec_t timeout = field_uint(fields, TAG_TIMEOUT);
    Process *process = NEW(Process);
    *process = (Process){
        .serial = ++last_serial,
        .pid = child.pid,
        .cgroup = TAKE(cgroup),
        .flags = field_uint(fields, TAG_FLAGS) & (FLAG_TERMINAL | FLAG_SERVICE),
        .input = LOOP_FD_CLOSED,
        .pipes[1] = LOOP_FD_CLOSED,
        .deadline = timeout ? after(timeout) : NEVER,
        .users = 1,
    };
    if (child.input >= 0)
        loop_fd_start(&process->input, child.input);
    loop_fd_start(&process->pipes[0], child.output);
    if (child.errors >= 0)
        loop_fd_start(&process->pipes[1], child.errors);
    summarize(fields, &process->summary);
    loop_fd_start(&process->report, child.report);
    TAILQ_INSERT_TAIL(&processes, process, link);
    n_running++;
    *ret = process;
    return 0;
}

int process_find(uint64_t pid, Process **ret, Error *err) {
    Process *process, *newest = NULL;
    TAILQ_FOREACH(process, &processes, link)
        if ((uint64_t)process->pid == pid && !process->forgotten)
            newest = process;
    if (!newest)
        return fail(err, -ESRCH, "the sandbox has no command with pid %" PRIu64, pid);
    newest->users++;
    *ret = newest;
    return 0;
}

const Process *process_after(uint64_t serial) {
    const Process *process;
    TAILQ_FOREACH(process, &processes, link)
        if (process->serial > serial && !process->forgotten)
            return process;
    return NULL;
}

void process_release(Process *process) {
    if (process)
        process->users--;
}

void process_signal(Process *process, int signal) {
    _free_ char *kill_file = xasprintf("%s/cgroup.kill", process->cgroup);
    if (signal == SIGKILL)
        write_setting(AT_FDCWD, kill_file, "1");
    /* It leads a group only once it has got as far as setsid(). */
    if (!process->ended && kill(-process->pid, signal) < 0)
        kill(process->pid, signal);
}

void process_describe(const Process *process, Buf *fields) {
    field_put_uint(fields, TAG_PID, (uint64_t)process->pid);
    field_put_uint(fields, TAG_FLAGS,
                   process->flags | (process->ended ? FLAG_ENDED : 0) |
                       (process->timed_out ? FLAG_TIMED_OUT : 0));
    if (process->ended && WIFSIGNALED(process->status))
        field_put_uint(fields, TAG_SIGNAL, WTERMSIG(process->status));
    else if (process->ended)
        field_put_uint(fields, TAG_EXIT_CODE, WEXITSTATUS(process->status));
}

static int read_pipe(Process *process, size_t which, size_t limit) {
    static Buf scratch;
    buf_clear(&scratch);
    int n = loop_fd_read(&process->pipes[which], &scratch, MIN(limit, READ_SIZE));
    if (n > 0 && !process->ended)
        output_append(&process->output, which == 0 ? MSG_STDOUT : MSG_STDERR, buf_str(&scratch));
    if (n <= 0 && n != -EAGAIN)
        loop_fd_close(&process->pipes[which]);
    return n;
}

/* What is in the pipes now was written before the exit. What comes later is some child's. */
static void handle_exit(Process *process, int status) {
    for (size_t i = 0; i < COUNT(process->pipes); i++) {
        int left = TERMINAL_BACKLOG;
        if (!(process->flags & FLAG_TERMINAL))
            ioctl(process->pipes[i].fd, FIONREAD, &left);
        process->pipes[i].readable = process->pipes[i].fd >= 0;
        for (int n; left > 0 && (n = read_pipe(process, i, (size_t)left)) > 0;)
            left -= n;
    }
    loop_fd_close(&process->input);
    process->ended = true;
    process->status = status;
    if (status != 0)
        process->flags |= command_cgroup_limits_reached(process->cgroup);
    n_running--;
    last_exit = clock_now();
    n_ended++;
    loop_progress();
}

/* As PID 1 we inherit every orphan, and one signal may stand for many. */
static void reap(void) {
    if (!child_signals.readable)
        return;
    child_signals.readable = false;
    signals_read(child_signals.fd);

    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        Process *process;
        TAILQ_FOREACH(process, &processes, link)
            if (process->pid == pid && !process->ended)
                handle_exit(process, status);
    }
}

static bool must_wait_for_reader(const Process *process) {
    return !process->ended && (process->owner || process->held_until) &&
           output_end(&process->output) - process->owner_offset >= MAX_AHEAD;
}

static void give_up_on_owner(Process *process) {
    if (!process->held_until)
        return;
    if (clock_now() < process->held_until) {
        loop_wake_at(process->held_until);
        return;
    }
    process->held_until = 0;
    if (!process->ended)
        process_signal(process, SIGKILL);
}

void processes_disown(void) {
    Process *process;
    TAILQ_FOREACH(process, &processes, link)
        process->held_until = 0;
    loop_progress();
}

usec_t processes_idle_time(void) {
    const Process *process;
    TAILQ_FOREACH(process, &processes, link)
        if (!process->ended && !(process->flags & FLAG_SERVICE))
            return 0;
    return clock_now() - last_exit;
}

static void enforce_timeout(Process *process) {
    if (process->ended || process->timed_out || process->deadline == NEVER)
        return;
    process->timed_out = clock_now() >= process->deadline;
    if (process->timed_out)
        process_signal(process, SIGKILL);
    else
        loop_wake_at(process->deadline);
}

static void free_if_unneeded(Process *process) {
    if (!process->ended || process->users > 0 || process->held_until)
        return;
    if (n_ended > MAX_ENDED)
        process->forgotten = true;
    if (!process->forgotten)
        return;

    output_free(&process->output);
    if (process->cgroup) {
        rmdir(process->cgroup); /* stays if a daemon lives on in it */
        free(TAKE(process->cgroup));
        n_ended--;
    }
    if (process->pipes[0].fd >= 0 || process->pipes[1].fd >= 0)
        return;
    loop_fd_close(&process->report);
    buf_free(&process->failure);
    buf_free(&process->summary);
    TAILQ_REMOVE(&processes, process, link);
    free(process);
}

void processes_step(void) {
    reap();
    FOR_EACH_SAFE(process, &processes, link) {
        if (loop_fd_read(&process->report, &process->failure, sizeof(SpawnReport)) == 0) {
            loop_fd_close(&process->report);
            loop_progress();
        }
        for (size_t i = 0; i < COUNT(process->pipes); i++)
            if (!must_wait_for_reader(process))
                read_pipe(process, i, READ_SIZE);
        enforce_timeout(process);
        give_up_on_owner(process);
        free_if_unneeded(process);
    }
}
