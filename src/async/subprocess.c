#include "async/subprocess.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"

#define SYSTEM_PATH "/usr/sbin:/usr/bin:/sbin:/bin"
#define MAX_OUTPUT (256 * MIB)

enum {
    MAX_LINE = 4096,
    QUOTED_TAIL = 400
};

char *program_find(const char *name) {
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? xstrdup(name) : NULL;
    for (Str folders = STR(SYSTEM_PATH), folder; str_next(&folders, ':', &folder);) {
        char *path = xasprintf("%.*s/%s", STR_ARG(folder), name);
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

static pid_t start(const Subprocess *child, const char *path, const int fds[3]) {
    /* Built before the fork, after which a threaded process may not allocate. */
    _strv_ Strv environment = {};
    STRV_ADD(&environment, "PATH=" SYSTEM_PATH, "LC_ALL=C");
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "PATH=", 5) != 0 && strncmp(*entry, "LC_ALL=", 7) != 0)
            STRV_ADD(&environment, *entry);

    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid < 0 ? negative_errno() : pid;

    signals_reset();
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && fd_arrange(fds, 3) == 0 &&
        (!child->folder || chdir(child->folder) == 0))
        execve(path, (char *const *)child->argv, environment.items);
    _exit(127);
}

static void take_line(const Subprocess *child, Str line, Buf *tail) {
    if (line.len == 0)
        return;
    if (child->on_line)
        child->on_line(line);
    buf_printf(tail, "%s%.*s", buf_len(tail) ? " / " : "", STR_ARG(line));
    if (buf_len(tail) > QUOTED_TAIL)
        buf_consume(tail, buf_len(tail) - QUOTED_TAIL);
}

static int follow_stderr(const Subprocess *child, int fd, usec_t deadline, Buf *tail) {
    _buf_ Buf pending = {};
    for (;;) {
        TRY(fd_wait(fd, POLLIN, deadline));
        ssize_t n = read(fd, buf_reserve(&pending, MAX_LINE), MAX_LINE);
        if (n <= 0)
            break;
        buf_commit(&pending, (size_t)n);
        for (Str line, rest; str_cut(buf_str(&pending), '\n', &line, &rest) || line.len >= MAX_LINE;) {
            take_line(child, line, tail);
            buf_consume(&pending, buf_len(&pending) - rest.len);
        }
    }
    take_line(child, buf_str(&pending), tail);
    return 0;
}

/* Reaps the child whatever happens, and returns its wait status. */
static int finish(const Subprocess *child, pid_t pid, int stderr_fd, Buf *tail) {
    usec_t deadline = after(child->timeout);
    _close_ int pidfd = pidfd_open(pid, 0);
    int status = 0, r = pidfd < 0 ? negative_errno() : follow_stderr(child, stderr_fd, deadline, tail);
    if (r >= 0)
        r = fd_wait(pidfd, POLLIN, deadline);
    if (r < 0)
        kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    return r < 0 ? r : status;
}

int subprocess_run(const Subprocess *child, Error *err) {
    const char *name = child->argv[0];
    _free_ char *path = program_find(name);
    if (!path)
        return fail(err, ERR_NOT_SET_UP, "%s is not installed; `airlock doctor` names its package", name);

    _close_ int input = memfd_create("stdin", MFD_CLOEXEC), output = memfd_create("stdout", MFD_CLOEXEC);
    _close_pair_ int errors[2] = {-1, -1};
    if (input < 0 || output < 0 || pipe2(errors, O_CLOEXEC) < 0 || write_all(input, child->input) < 0 ||
        lseek(input, 0, SEEK_SET) < 0)
        return fail_errno(err, "cannot run %s", name);

    int stdout_fd = child->output_fd ? *child->output_fd : child->output ? output : errors[1];
    pid_t pid = start(child, path, (int[]){child->input_fd ? *child->input_fd : input, stdout_fd, errors[1]});
    if (pid < 0)
        return fail_code(err, pid, "cannot run %s", name);
    fd_close(&errors[1]);

    _buf_ Buf tail = {};
    int status = finish(child, pid, errors[0], &tail);
    if (status < 0)
        return fail_code(err, status, "%s did not finish", name);
    if (child->exit_status && WIFEXITED(status)) {
        *child->exit_status = WEXITSTATUS(status);
        status = 0;
    }
    if (child->may_exit_with_1 && WIFEXITED(status) && WEXITSTATUS(status) == 1)
        status = 0;
    if (status != 0 && strstr(buf_cstr(&tail), strerror(ENOSPC)))
        return fail_code(err, -ENOSPC, "%s failed", name);
    if (status != 0)
        return fail(err, -EIO, "%s failed: %s", name, buf_len(&tail) ? buf_cstr(&tail) : "it gave no reason");

    int r =
        child->output && lseek(output, 0, SEEK_SET) == 0 ? read_all(output, MAX_OUTPUT, child->output) : 0;
    return r < 0 ? fail_code(err, r, "cannot read the output of %s", name) : 0;
}
