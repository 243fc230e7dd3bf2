#include "guest/docker_socket.h"

#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"
#include "guest/account.h"
#include "guest/cgroup.h"
#include "guest/loop.h"
#include "guest/programs.h"

#define SOCKET_PATH "/var/run/docker.sock"
#define LOG_PATH "/var/log/docker.log"

/* After so many starts that served no one, clients are refused for a while. One command of Docker's makes
 * several connections. */
#define MAX_ATTEMPTS 3
#define REFUSAL_TIME (5 * SEC)

static LoopFd listener = {.fd = -1}, daemon_exit = {.fd = -1};
static unsigned attempts;
static usec_t refusing_until;

static int start_listening(void) {
    const struct sockaddr_un address = {AF_UNIX, SOCKET_PATH};
    _close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    make_folders("/var/run", 0755);
    unlink(SOCKET_PATH);
    if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 || chmod(SOCKET_PATH, 0660) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return negative_errno();
    loop_fd_start(&listener, fd_take(&fd));
    return 0;
}

void docker_socket_open(void) {
    Account owner;
    if ((listener.fd >= 0 || start_listening() == 0) && account_find("root:docker", &owner, NULL) == 0 &&
        chown(SOCKET_PATH, owner.uid, owner.gid) < 0)
        perror("airlock-guest: cannot give " SOCKET_PATH " to its group");
}

/* The socket is passed as sd_listen_fds(3) describes. */
static _Noreturn void run_daemon(int cgroup) {
    char *program = image_program_find("dockerd"), *pid = xasprintf("LISTEN_PID=%d", getpid());
    signals_reset();
    setsid();
    write_setting(cgroup, "cgroup.procs", "0");
    make_folders("/var/log", 0755);
    int log = open_at(AT_FDCWD, LOG_PATH, O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (program && fd_arrange((int[]){-1, MAX(log, -1), MAX(log, -1), listener.fd}, 4) == 0)
        execle(program, program, "--host=fd://", NULL,
               ARGV("PATH=" OWN_PROGRAMS ":" SYSTEM_PATH, "HOME=/root", "LISTEN_FDS=1", pid));
    dprintf(log, "airlock: cannot run dockerd\n");
    _exit(127);
}

static void start_daemon(void) {
    static int cgroup = -1;
    _free_ char *path = NULL;
    if (cgroup < 0)
        cgroup = command_cgroup_create(&path, NULL);
    attempts++;
    pid_t pid = fork();
    if (pid == 0)
        run_daemon(cgroup);
    int process = pid < 0 ? -1 : pidfd_open(pid, 0);
    if (process >= 0)
        loop_fd_start(&daemon_exit, process);
    loop_progress();
}

static void refuse_client(void) {
    static const char reason[] = "dockerd does not start; see " LOG_PATH "\n";
    _close_ int client = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client < 0)
        return;
    dprintf(client, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
            strlen(reason), reason);
    loop_progress();
}

void docker_socket_step(void) {
    if (daemon_exit.readable)
        loop_fd_close(&daemon_exit);
    if (daemon_exit.fd >= 0 || !listener.readable)
        return;

    listener.readable = poll(&(struct pollfd){listener.fd, POLLIN}, 1, 0) > 0;
    if (!listener.readable) {
        attempts = 0;
    } else if (attempts == MAX_ATTEMPTS) {
        attempts = 0;
        refusing_until = after(REFUSAL_TIME);
        refuse_client();
    } else if (clock_now() < refusing_until) {
        refuse_client();
    } else {
        start_daemon();
    }
}
