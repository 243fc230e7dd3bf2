#include "async/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define ACCEPT_RETRY (100 * MSEC)

static int unix_socket(const char *path, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!STR_COPY(address->sun_path, str_from(path)))
        return -ENAMETOOLONG;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? negative_errno() : fd;
}

int unix_listen(const char *path, gid_t group) {
    struct sockaddr_un address;
    _close_ int fd = TRY(unix_socket(path, &address));
    unlink(path);
    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || chown(path, geteuid(), group) < 0 ||
        chmod(path, 0660) < 0 || listen(fd, SOMAXCONN) < 0)
        return negative_errno();
    return fd_take(&fd);
}

int unix_connect(int dir, const char *path) {
    /* Going through a descriptor also lifts the limit of 107 bytes on a socket's path. */
    _close_ int node = TRY(open_at(dir, path, O_PATH | O_NOFOLLOW, 0));
    struct stat status;
    if (fstat(node, &status) < 0 || !S_ISSOCK(status.st_mode))
        return -ENOTSOCK;

    struct sockaddr_un address;
    _close_ int fd = TRY(unix_socket(fd_path(node).text, &address));
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return negative_errno();
    return fd_take(&fd);
}

int unix_send(int socket, Str bytes, const int *fds, size_t n_fds, usec_t deadline) {
    UnixControl control = {.header = {CMSG_LEN(n_fds * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    if (n_fds)
        memcpy(CMSG_DATA(&control.header), fds, n_fds * sizeof(int));
    while (bytes.len) {
        struct msghdr header = {
            .msg_iov = &(struct iovec){(char *)bytes.ptr, bytes.len},
            .msg_iovlen = 1,
            .msg_control = &control,
            .msg_controllen = n_fds ? CMSG_SPACE(n_fds * sizeof(int)) : 0,
        };
        ssize_t n = sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (n < 0) {
            TRY(errno == EAGAIN ? fd_wait(socket, POLLOUT, deadline) : negative_errno());
            continue;
        }
        bytes = str_skip(bytes, (size_t)n);
        n_fds = 0;
    }
    return 0;
}

int unix_pair(int pair[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0 ? negative_errno()
                                                                                        : 0;
}

int unix_peer_uid(int fd, uid_t *ret) {
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return negative_errno();
    *ret = peer.uid;
    return 0;
}

int tcp_connect(const struct sockaddr *address, socklen_t length, usec_t deadline) {
    _close_ int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, address, length) < 0 && errno != EINPROGRESS))
        return negative_errno();
    TRY(fd_wait(fd, POLLOUT, deadline));

    int problem;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof(problem)}) < 0)
        return negative_errno();
    tcp_tune(fd);
    return problem ? -problem : fd_take(&fd);
}

int tcp_bind(const struct sockaddr *address, socklen_t length) {
    _close_ int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* With SO_REUSEADDR, another process could take a port that the kernel chose before we listen on it. */
    const int reuse = ((const struct sockaddr_in *)address)->sin_port != 0;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) < 0 ||
        bind(fd, address, length) < 0)
        return negative_errno();
    return fd_take(&fd);
}

uint16_t tcp_local_port(int fd) {
    struct sockaddr_in6 address = {}; /* the port lies where IPv4's does */
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    return ntohs(address.sin6_port);
}

int socket_accept(int listener, usec_t deadline) {
    TRY(fiber_maybe_yield());
    for (;;) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            return fd;
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            return negative_errno();
        TRY(fd_wait(listener, POLLIN, deadline));
    }
}

int socket_wait_hangup(int fd) {
    /* libevent cannot wait for this alone, but it can wait for an epoll set that does. */
    _close_ int set = epoll_create1(EPOLL_CLOEXEC);
    if (set < 0 || epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLRDHUP}) < 0)
        return negative_errno();
    return fd_wait(set, POLLIN, NEVER);
}

void tcp_tune(int fd) {
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
}

void tcp_reset_on_close(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

typedef struct {
    void (*serve)(void *context, int fd);
    void *context;
    int fd;
} Accepted;

static void serve_accepted(void *argument) {
    _free_ Accepted *accepted = argument;
    accepted->serve(accepted->context, accepted->fd);
}

int socket_serve(int listener, FiberGroup *group, size_t limit, void (*serve)(void *context, int fd),
                 void *context) {
    for (;;) {
        TRY(fiber_group_wait_below(group, limit, NEVER));
        int fd = socket_accept(listener, NEVER);
        if (fd < 0) {
            /* Out of descriptors or memory: the peer stays in the backlog until some are freed. */
            TRY(fiber_sleep(ACCEPT_RETRY));
            continue;
        }
        Accepted *accepted = NEW(Accepted);
        *accepted = (Accepted){serve, context, fd};
        fiber_spawn(group, serve_accepted, accepted);
    }
}
