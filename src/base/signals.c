#include "base/signals.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

int signals_open(const int *signals) {
    sigset_t set;
    sigemptyset(&set);
    for (; *signals; signals++)
        sigaddset(&set, *signals);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

int signals_read(int fd) {
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof(info)) < 0 ? negative_errno() : (int)info.ssi_signo;
}

void signals_reset(void) {
    static const int sometimes_ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGXFSZ, SIGCHLD};
    FOR_EACH(number, sometimes_ignored)
        signal(*number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
