#include "guest/port.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/fd.h"

static int connect_to(const void *address, socklen_t length) {
    _close_ int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, address, length) < 0)
        return negative_errno();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd_set_nonblocking(fd) ?: fd_take(&fd);
}

static int connect_locally(uint16_t port) {
    struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = connect_to(&v4, sizeof(v4));
    if (fd < 0)
        fd = connect_to(&v6, sizeof(v6));
    v4.sin_addr.s_addr = inet_addr(GUEST_ADDRESS);
    return fd < 0 ? connect_to(&v4, sizeof(v4)) : fd;
}

typedef struct {
    int fd;
    Str pending; /* from the host, for the port */
    bool host_ended, port_ended;
} Link;

static int take_from_host(Link *link) {
    TRY(helper_receive(&link->pending));
    link->host_ended = link->pending.len == 0;
    if (link->host_ended)
        shutdown(link->fd, SHUT_WR);
    return 0;
}

/* A port that has stopped reading may still have an answer for us, so its input is dropped. */
static void give_to_port(Link *link) {
    ssize_t n = write(link->fd, link->pending.ptr, link->pending.len);
    if (n >= 0 || errno != EAGAIN)
        link->pending = str_skip(link->pending, n < 0 ? SIZE_MAX : (size_t)n);
}

static int take_from_port(Link *link) {
    static char block[MUX_MAX_MESSAGE];
    ssize_t n = read(link->fd, block, sizeof(block));
    if (n < 0)
        return errno == EAGAIN ? 0 : negative_errno();
    link->port_ended = n == 0;
    return helper_send(n > 0 ? MSG_DATA : MSG_END, (Str){block, (size_t)n});
}

static int carry(Link *link) {
    while (!link->host_ended || !link->port_ended) {
        short wanted = (short)((link->port_ended ? 0 : POLLIN) | (link->pending.len ? POLLOUT : 0));
        struct pollfd fds[] = {
            {HELPER_FD, link->host_ended || link->pending.len ? 0 : POLLIN, 0},
            {wanted ? link->fd : -1, wanted, 0},
        };
        if (poll(fds, COUNT(fds), -1) < 0 || fds[0].revents & POLLHUP)
            return -EPIPE;
        if (fds[0].revents)
            TRY(take_from_host(link));
        if (link->pending.len)
            give_to_port(link);
        if (fds[1].revents && !link->port_ended)
            TRY(take_from_port(link));
    }
    return 0;
}

static int forward(Str fields, Buf *result, Error *err) {
    uint16_t port = (uint16_t)field_uint(fields, TAG_PORT);
    Link link = {.fd = connect_locally(port)};
    if (link.fd < 0)
        return fail(err, -ECONNREFUSED, "nothing in the sandbox listens on port %u; start the service first",
                    port);
    TRY(helper_send(MSG_STARTED, STR("")));
    return carry(&link);
}

const Helper connect_helper = HELPER(REQ_CONNECT, forward);
