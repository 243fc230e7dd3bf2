#include "control/import/movers.h"

#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/memfd.h"
#include "crypto/primitives.h"
#include "launcher/mover_requests.h"
#include "mover/main.h"
#include "protocol/rpc.h"
#include "protocol/startup.h"

#define TRANSFER_TIMEOUT (6 * HOUR) /* the mover notices a stall by itself */

/* The child keeps only `fds`, and so not the home's lock. */
static pid_t fork_into(const char *folder, const int *fds, size_t count) {
    pid_t pid = fork();
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || chdir(folder) < 0 ||
                     fd_arrange(fds, count) < 0 || close_range((unsigned)count, UINT_MAX, 0) < 0))
        _exit(1);
    return pid < 0 ? negative_errno() : pid;
}

/* It answers as a launcher does, from the home that the settings belong to. */
static _Noreturn void run_helper(const char *home, Str text) {
    const Launcher launcher = {.config = memfd_create_readonly("config", text), .has_one_uid = true};
    setenv("AIRLOCK_HOME", home, 1);
    signal(SIGCHLD, SIG_IGN);
    while (fd_wait(STARTUP_FD_LISTENER, POLLIN, NEVER) == 0) {
        _close_ int fd = socket_accept(STARTUP_FD_LISTENER, 0);
        if (fd >= 0 && fork() == 0) {
            launcher_answer_mover(&launcher, fd);
            _exit(0);
        }
    }
    _exit(1);
}

static int run_mover(void *config) {
    return mover_main(config, &(Error){});
}

static int listen_in(const Mover *mover, const char *path) {
    return unix_listen(folder_at("%s/%s", mover->folder.path, path).path, 0);
}

static int start(Mover *mover, const char *home, Str text, const Config *config) {
    TRY(make_folder(AT_FDCWD, HOME_RUN, 0755));
    TRY(make_folder(AT_FDCWD, mover->folder.path, 0700));
    TRY(make_folder(AT_FDCWD, folder_at("%s/" HOME_RUN, mover->folder.path).path, 0700));
    _close_ int requests = TRY(listen_in(mover, HOME_MOVER_REQUESTS_SOCKET)),
                calls = TRY(listen_in(mover, HOME_MOVER_SOCKET));
    int fds[] = {-1, -1, STDERR_FILENO, [STARTUP_FD_READY] = -1, [STARTUP_FD_LISTENER] = requests};
    if ((mover->helper = TRY(fork_into(home, fds, COUNT(fds)))) == 0)
        run_helper(home, text);
    fds[STARTUP_FD_LISTENER] = calls;
    if ((mover->pid = TRY(fork_into(mover->folder.path, fds, COUNT(fds)))) == 0)
        _exit(fiber_main(run_mover, (void *)config) < 0);
    return 0;
}

int mover_start(Mover *mover, const char *name, const char *home, Str text, const Config *config,
                Error *err) {
    *mover = (Mover){config->store.location, folder_at(HOME_RUN "/import-%s", name)};
    int r = start(mover, home, text, config);
    return r < 0 ? fail_code(err, r, "cannot start a mover in %s/%s", home_path(), mover->folder.path) : 0;
}

void mover_stop(Mover *mover) {
    FOR_EACH(pid, ((const pid_t[]){mover->pid, mover->helper}))
        if (*pid > 0 && kill(*pid, SIGKILL) == 0)
            waitpid(*pid, NULL, 0);
    if (mover->location)
        remove_tree(AT_FDCWD, mover->folder.path);
}

static int call(const Mover *mover, const char *name, Message *request, Message *reply, Error *err) {
    static const RpcProtocol protocol = {"the mover", .limit = MESSAGE_LARGE};
    return rpc_call_once(folder_at("%s/" HOME_MOVER_SOCKET, mover->folder.path).path, &protocol, name,
                         request, reply, TRANSFER_TIMEOUT, err);
}

int mover_read(const Mover *mover, const char *name, uint64_t offset, uint64_t length, Error *err) {
    _message_ Message reply = {};
    json_t *range =
        json_pack("{ss, sI, sI}", "name", name, "offset", (json_int_t)offset, "length", (json_int_t)length);
    TRY(call(mover, "get", &(Message){range}, &reply, err));
    return message_take_fd(&reply, 0);
}

int mover_write(const Mover *mover, const char *name, int file, Error *err) {
    int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno(err, "cannot use the store %s", mover->location);
    return call(mover, "put", &(Message){json_pack("{ss}", "name", name), {copy}, 1}, NULL, err);
}

int mover_check(const Mover *mover, Error *err) {
    Error why = {};
    _close_ int file = mover_read(mover, random_hex(16).text, 0, 1, &why);
    return file >= 0 || file == -ENODATA ? 0 : fail(err, file, "%s", error_message(file, &why));
}
