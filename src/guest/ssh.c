#include "guest/ssh.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "guest/account.h"
#include "guest/tcp.h"

enum {
    WAITING_FD = 32 /* where the listening process keeps the connection that it has accepted */
};

static int find_shell(Str fields, Buf *result, Error *err) {
    Account account;
    _free_ char *user = field_text(fields, TAG_USER);
    TRY(account_find(user, &account, err));

    /* Images give the users of services a shell that only refuses. */
    bool refuses = streq(basename(account.shell), "nologin") || streq(basename(account.shell), "false");
    const char *shell = !refuses && access(account.shell, X_OK) == 0 ? account.shell : "/bin/sh";
    if (access(shell, X_OK) == 0)
        field_put(result, TAG_PATH, str_from(shell));
    return 0;
}

static int listen_on_loopback(uint16_t *port) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    _close_ int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) < 0)
        return negative_errno();
    *port = ntohs(address.sin_port);
    return fd_take(&fd);
}

/* Returns 1 once the host has taken a connection, or 0 when it no longer listens. */
static int offer_connection(int listener) {
    struct pollfd fds[] = {{WORKER_FD, POLLIN, 0}, {listener, POLLIN, 0}};
    Str reply;
    if (poll(fds, COUNT(fds), -1) < 0 || fds[0].revents)
        return 0;
    _close_ int accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    if (accepted < 0)
        return errno == EAGAIN || errno == ECONNABORTED ? 1 : negative_errno();
    setsockopt(accepted, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    _close_ int waiting = dup2(accepted, WAITING_FD);
    TRY(worker_send(MSG_DATA, STR("+")));
    TRY(worker_receive(&reply));
    return reply.len > 0;
}

static int listen_for_host(Str fields, Buf *result, Error *err) {
    uint16_t port = (uint16_t)field_uint(fields, TAG_PORT);
    _buf_ Buf greeting = {};
    _close_ int listener = listen_on_loopback(&port);
    if (listener < 0)
        return fail(err, -EEXIST, "cannot listen on the sandbox's port %u: %s; choose another", port,
                    strerror(-listener));
    buf_put_uint(&greeting, port, 2);
    buf_put_uint(&greeting, (uint64_t)getpid(), 4);
    TRY(worker_send(MSG_STARTED, STR("")));
    TRY(worker_send(MSG_DATA, buf_str(&greeting)));
    while (TRY(offer_connection(listener))) {
    }
    return worker_send(MSG_END, STR(""));
}

static int take_connection(Str fields, Buf *result, Error *err) {
    _close_ int listener = (int)syscall(SYS_pidfd_open, (pid_t)field_uint(fields, TAG_PID), 0);
    _close_ int fd = (int)syscall(SYS_pidfd_getfd, listener, WAITING_FD, 0);
    if (fd < 0)
        return fail(err, -ESRCH, "that listener has no connection waiting");
    TRY(worker_send(MSG_STARTED, STR("")));
    return tcp_relay(fd);
}

const Worker login_shell_worker = WORKER(REQ_LOGIN_SHELL, find_shell);
const Worker listen_worker = WORKER(REQ_LISTEN, listen_for_host);
const Worker accept_worker = WORKER(REQ_ACCEPT, take_connection);
