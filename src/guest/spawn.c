#include "guest/spawn.h"

#include <assert.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"
#include "guest/account.h"
#include "guest/image_setup.h"
#include "protocol/guest.h"

static Strv collect(Str fields, GuestTag tag) {
    Strv list = {};
    for (Str item; field_next(&fields, tag, &item);)
        strv_add(&list, item);
    return list;
}

static void set_environment(Str fields, const Account *account) {
    clearenv();
    setenv("HOME", account->home, 1);
    setenv("USER", account->name, 1);
    setenv("LOGNAME", account->name, 1);
    setenv("SHELL", account->shell, 1);
    for (Str entry; field_next(&fields, TAG_ENV, &entry);)
        putenv(str_dup(entry));
    const char *path = getenv("PATH");
    if (path)
        setenv(LOGIN_PATH_VARIABLE, path, 1);
}

static int set_up(Str fields, Error *err) {
    Account account;
    _free_ char *user = field_text(fields, TAG_USER);
    TRY(account_find(user, &account, err));
    _free_ char *folder = field_uint(fields, TAG_FLAGS) & FLAG_FROM_HOME
                              ? account_resolve(&account, field_get(fields, TAG_PATH))
                              : field_text(fields, TAG_PATH);

    /* So that the command can open /dev/stdout and the like. */
    for (int fd = field_uint(fields, TAG_FLAGS) & FLAG_STDIN ? 0 : 1; fd <= STDERR_FILENO; fd++)
        if (fchown(fd, account.uid, account.gid) < 0)
            return fail_errno(err, "cannot hand over the command's pipes");

    if (field_uint(fields, TAG_FLAGS) & FLAG_TERMINAL && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return fail_errno(err, "cannot take the terminal");
    TRY(account_assume(&account, err));
    set_environment(fields, &account);
    if (*folder && chdir(folder) < 0)
        return fail(err, -EINVAL, "cannot enter %s: %s; name a folder that %s can enter", folder,
                    strerror(errno), user);
    return 0;
}

static _Noreturn void run_child(Str fields, const int fds[4]) {
    enum {
        REPORT_FD = 3
    };
    signals_reset();
    setsid();
    if (fd_arrange(fds, 4) < 0 || fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC) < 0)
        _exit(126);

    SpawnReport report = {};
    if ((report.code = set_up(fields, &report.err)) < 0) {
        write_all(REPORT_FD, (Str){(char *)&report, sizeof(report)});
        _exit(126);
    }

    Strv argv = collect(fields, TAG_ARG);
    assert(argv.items);
    execvp(argv.items[0], argv.items);
    bool missing = errno == ENOENT || errno == ENOTDIR;
    dprintf(STDERR_FILENO, "airlock: %s: %s\n", argv.items[0],
            missing ? "command not found" : strerror(errno));
    _exit(missing ? 127 : 126);
}

int terminal_resize(int fd, Str fields) {
    const struct winsize size = {(uint16_t)field_uint(fields, TAG_ROWS),
                                 (uint16_t)field_uint(fields, TAG_COLUMNS), 0, 0};
    return ioctl(fd, TIOCSWINSZ, &size) < 0 ? negative_errno() : 0;
}

/* Fills the pairs as pipes would, with guest init's ends on the master and the child's on the slave. */
static int open_terminal(Str fields, int input[2], int output[2], int errors[2]) {
    struct termios modes;
    output[0] = TRY(open_at(AT_FDCWD, "/dev/ptmx", O_RDWR, 0));
    if (unlockpt(output[0]) < 0 ||
        (input[0] = ioctl(output[0], TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        (input[1] = fcntl(output[0], F_DUPFD_CLOEXEC, 0)) < 0 || (output[1] = dup(input[0])) < 0 ||
        (errors[1] = dup(input[0])) < 0 || tcgetattr(input[0], &modes) < 0)
        return negative_errno();
    modes.c_iflag |= IUTF8;
    tcsetattr(input[0], TCSANOW, &modes);
    return terminal_resize(output[0], fields);
}

static int open_streams(Str fields, int input[2], int output[2], int errors[2]) {
    uint64_t flags = field_uint(fields, TAG_FLAGS);
    if (flags & FLAG_TERMINAL)
        return open_terminal(fields, input, output, errors);
    if ((flags & FLAG_STDIN && pipe2(input, O_CLOEXEC) < 0) || pipe2(output, O_CLOEXEC) < 0 ||
        pipe2(errors, O_CLOEXEC) < 0)
        return negative_errno();
    return 0;
}

int spawn(Str fields, int cgroup, Child *ret, Error *err) {
    if (field_get(fields, TAG_ARG).len == 0)
        return fail(err, -EINVAL, "the command is empty; name a program");

    _close_pair_ int input[2] = {-1, -1}, output[2] = {-1, -1}, errors[2] = {-1, -1}, report[2] = {-1, -1};
    if (open_streams(fields, input, output, errors) < 0 || pipe2(report, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make the command's pipes");

    struct clone_args clone = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)cgroup};
    pid_t pid = (pid_t)syscall(SYS_clone3, &clone, sizeof(clone));
    if (pid < 0)
        return fail(err, -EAGAIN, "the sandbox is out of %s; end some of its commands",
                    errno == ENOMEM ? "memory" : "processes");
    if (pid == 0)
        run_child(fields, (int[]){input[0], output[1], errors[1], report[1]});

    *ret = (Child){pid, fd_take(&input[1]), fd_take(&output[0]), fd_take(&errors[0]), fd_take(&report[0])};
    return 0;
}
