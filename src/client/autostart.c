#include "client/autostart.h"

#include <sys/wait.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/signals.h"
#include "base/text.h"
#include "config/config.h"
#include "protocol/startup.h"

#define EXIT_TIMEOUT (2 * MINUTE)
#define EXIT_POLL (5 * MSEC)

pid_t home_lock_holder(void) {
    _free_ char *path = xasprintf("%s/" HOME_LOCK, home_path());
    _close_ int lock = open_at(AT_FDCWD, path, O_RDONLY, 0);
    struct flock holder = {.l_type = F_WRLCK};
    bool is_held = lock >= 0 && fcntl(lock, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
    return is_held ? (pid_t)holder.l_len : 0;
}

void config_peek(Config *ret) {
    _free_ char *path = xasprintf("%s/" HOME_CONFIG, home_path());
    _buf_ Buf text = {};
    if (text_read_file(path, 1 * MIB, &text, NULL) == 0)
        config_parse(buf_str(&text), ret, NULL);
}

static void add_aws_variables(Strv *environment) {
    static const char *const prefixes[] = {"AWS_",         "HOME=",        "http_proxy=", "HTTP_PROXY=",
                                           "https_proxy=", "HTTPS_PROXY=", "no_proxy=",   "NO_PROXY="};
    for (char **entry = environ; *entry; entry++)
        FOR_EACH(prefix, prefixes)
            if (strncmp(*entry, *prefix, strlen(*prefix)) == 0)
                STRV_ADD(environment, *entry);
}

/* The launcher inherits nothing from us: no terminal, no descriptor, and no variable but these. */
static _Noreturn void detach_and_run(int ready, const Strv *environment) {
    char *const argv[] = {"airlock", "role", BACKGROUND_LAUNCHER, NULL};
    signals_reset();
    if (setsid() > 0 && fork() == 0 &&
        fd_arrange((int[]){-1, -1, -1, [STARTUP_FD_READY] = ready}, STARTUP_FD_READY + 1) == 0)
        execve("/proc/self/exe", argv, environment->items);
    _exit(0);
}

int autostart_server(Error *err) {
    if (home_lock_holder())
        return 0;
    _strv_ Strv environment = {};
    _config_ Config config = {};
    config_peek(&config);
    if (config.database)
        return fail(err, ERR_CANNOT_START, "the control server of %s is not running; start it with `airlock control`", home_path());
    strv_addf(&environment, "AIRLOCK_HOME=%s", home_path());
    if (config.store.bucket)
        add_aws_variables(&environment);

    _close_pair_ int ready[2] = {-1, -1};
    pid_t pid = pipe2(ready, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(err, "cannot start the server");
    if (pid == 0)
        detach_and_run(ready[1], &environment);
    fd_close(&ready[1]);
    waitpid(pid, NULL, 0);

    int r = startup_await(ready[0], "server", err);
    return r >= 0 ? 1 : home_lock_holder() ? 0 : r;
}

int await_server_exit(pid_t holder, bool (*or_until)(void *), void *argument, Error *err) {
    for (usec_t deadline = after(EXIT_TIMEOUT); holder && home_lock_holder() == holder;) {
        if (or_until && or_until(argument))
            return 1;
        if (clock_now() > deadline)
            return fail(err, -ETIMEDOUT, "the server has not stopped; see %s/" HOME_LOG, home_path());
        TRY(fiber_sleep(EXIT_POLL));
    }
    return 0;
}
