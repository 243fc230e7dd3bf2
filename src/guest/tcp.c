#include "guest/tcp.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define CONNECTED_STATES (~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT | 1U << TCP_CLOSE))

/* The gateway answers every name with an address in 198.18.0.0/16. */
#define SYNTHETIC_PREFIX (198 << 8 | 18)

/* A TCP socket, as sock_diag(7) describes it. */
typedef struct inet_diag_msg SocketInfo;

static int diag_open(void) {
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

static int diag_send(int netlink, uint16_t type, uint16_t flags, struct inet_diag_req_v2 body) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof(request), type, NLM_F_REQUEST | flags}, body};
    request.body.sdiag_protocol = IPPROTO_TCP;
    return write(netlink, &request, sizeof(request)) < 0 ? negative_errno() : 0;
}

/* Visits the sockets in those states, IPv4 first, until `visit` returns other than 0. */
static int each_socket(uint32_t states, int (*visit)(const SocketInfo *info, void *context), void *context) {
    static const uint8_t families[] = {AF_INET, AF_INET6};
    static char replies[32 * KIB] __attribute__((aligned(NLMSG_ALIGNTO)));
    _close_ int netlink = diag_open();
    FOR_EACH(family, families) {
        TRY(diag_send(netlink, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP,
                      (struct inet_diag_req_v2){.sdiag_family = *family, .idiag_states = states}));
        for (ssize_t left; (left = recv(netlink, replies, sizeof(replies), MSG_DONTWAIT)) > 0;) {
            for (struct nlmsghdr *reply = (void *)replies; NLMSG_OK(reply, (size_t)MAX(left, 0));
                 reply = NLMSG_NEXT(reply, left)) {
                int r = reply->nlmsg_type == SOCK_DIAG_BY_FAMILY ? visit(NLMSG_DATA(reply), context) : 0;
                if (r != 0)
                    return r;
            }
        }
    }
    return 0;
}

static uint32_t ipv4_of(const SocketInfo *info, const uint32_t address[4]) {
    return address[info->idiag_family == AF_INET6 ? 3 : 0];
}

static int reset(const SocketInfo *info, int netlink) {
    return diag_send(netlink, SOCK_DESTROY, 0,
                     (struct inet_diag_req_v2){.sdiag_family = info->idiag_family, .id = info->id});
}

static int reset_if_outbound(const SocketInfo *info, void *netlink) {
    uint32_t own = inet_addr(GUEST_ADDRESS);
    return ipv4_of(info, info->id.idiag_src) == own && ipv4_of(info, info->id.idiag_dst) != own
               ? reset(info, *(int *)netlink)
               : 0;
}

int tcp_reset_outbound(void) {
    _close_ int netlink = diag_open();
    return each_socket(CONNECTED_STATES, reset_if_outbound, &netlink);
}

/* Any other address may be that of another container. */
static int reset_if_to_name(const SocketInfo *info, void *netlink) {
    return ntohl(ipv4_of(info, info->id.idiag_dst)) >> 16 == SYNTHETIC_PREFIX ? reset(info, *(int *)netlink)
                                                                              : 0;
}

void tcp_reset_outbound_of_containers(void) {
    _strv_ Strv processes = {}, seen = {};
    _close_ int own = open_at(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, 0);
    list_folder(AT_FDCWD, "/proc", &processes);
    for (size_t i = 0; own >= 0 && i < processes.count; i++) {
        _free_ char *path = xasprintf("/proc/%s/ns/net", processes.items[i]);
        char name[64] = {};
        if (readlink(path, name, sizeof(name) - 1) < 0 || strv_contains(&seen, name))
            continue;
        STRV_ADD(&seen, name);
        _close_ int network = open_at(AT_FDCWD, path, O_RDONLY, 0);
        if (setns(network, CLONE_NEWNET) < 0)
            continue;
        _close_ int netlink = diag_open();
        each_socket(CONNECTED_STATES, reset_if_to_name, &netlink);
        setns(own, CLONE_NEWNET);
    }
}

static int connect_to(const void *address, socklen_t length) {
    _close_ int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, address, length) < 0)
        return negative_errno();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd_set_nonblocking(fd) ?: fd_take(&fd);
}

static int connect_ipv4(uint32_t address, uint16_t port) {
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {address}};
    return connect_to(&peer, sizeof(peer));
}

static int connect_ipv6(const void *address, uint32_t interface, uint16_t port) {
    struct sockaddr_in6 peer = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = interface};
    memcpy(&peer.sin6_addr, address, sizeof(peer.sin6_addr));
    return connect_to(&peer, sizeof(peer));
}

typedef struct {
    uint16_t port;
    int fd;
} PortSearch;

static int try_listener(const SocketInfo *info, void *context) {
    PortSearch *search = context;
    if (ntohs(info->id.idiag_sport) != search->port)
        return 0;
    search->fd = info->idiag_family == AF_INET
                     ? connect_ipv4(info->id.idiag_src[0], search->port)
                     : connect_ipv6(info->id.idiag_src, info->id.idiag_if, search->port);
    return search->fd >= 0;
}

/* The usual addresses come first. A server may be bound to any other, such as the one that the host name has,
 * and then the kernel's list of listeners says which. */
static int connect_locally(uint16_t port) {
    PortSearch search = {port, connect_ipv4(htonl(INADDR_LOOPBACK), port)};
    if (search.fd < 0)
        search.fd = connect_ipv6(&in6addr_loopback, 0, port);
    if (search.fd < 0)
        search.fd = connect_ipv4(inet_addr(GUEST_ADDRESS), port);
    if (search.fd < 0)
        each_socket(1U << TCP_LISTEN, try_listener, &search);
    return search.fd;
}

typedef struct {
    int fd;
    Str pending; /* from the host, for the port */
    bool host_ended, port_ended;
} Relay;

static int take_from_host(Relay *relay) {
    TRY(worker_receive(&relay->pending));
    relay->host_ended = relay->pending.len == 0;
    if (relay->host_ended)
        shutdown(relay->fd, SHUT_WR);
    return 0;
}

/* A port that has stopped reading may still have an answer for us, so its input is dropped. */
static void give_to_port(Relay *relay) {
    ssize_t n = write(relay->fd, relay->pending.ptr, relay->pending.len);
    if (n >= 0 || errno != EAGAIN)
        relay->pending = str_skip(relay->pending, n < 0 ? SIZE_MAX : (size_t)n);
}

static int take_from_port(Relay *relay) {
    static char block[MUX_MAX_MESSAGE];
    ssize_t n = read(relay->fd, block, sizeof(block));
    if (n < 0)
        return errno == EAGAIN ? 0 : negative_errno();
    relay->port_ended = n == 0;
    return worker_send(n > 0 ? MSG_DATA : MSG_END, (Str){block, (size_t)n});
}

static int run_relay(Relay *relay) {
    while (!relay->host_ended || !relay->port_ended) {
        short wanted = (short)((relay->port_ended ? 0 : POLLIN) | (relay->pending.len ? POLLOUT : 0));
        struct pollfd fds[] = {
            {WORKER_FD, relay->host_ended || relay->pending.len ? 0 : POLLIN, 0},
            {wanted ? relay->fd : -1, wanted, 0},
        };
        if (poll(fds, COUNT(fds), -1) < 0 || fds[0].revents & POLLHUP)
            return -EPIPE;
        if (fds[0].revents)
            TRY(take_from_host(relay));
        if (relay->pending.len)
            give_to_port(relay);
        if (fds[1].revents && !relay->port_ended)
            TRY(take_from_port(relay));
    }
    return 0;
}

int tcp_relay(int fd) {
    return run_relay(&(Relay){.fd = fd});
}

static int forward(Str fields, Buf *result, Error *err) {
    uint16_t port = (uint16_t)field_uint(fields, TAG_PORT);
    Relay relay = {.fd = connect_locally(port)};
    if (relay.fd < 0)
        return fail(err, -ECONNREFUSED, "nothing in the sandbox listens on port %u; start the service first",
                    port);
    TRY(worker_send(MSG_STARTED, STR("")));
    return run_relay(&relay);
}

const Worker connect_worker = WORKER(REQ_CONNECT, forward);
