#include "guest/connections.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/fd.h"
#include "protocol/guest.h"

typedef struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
} Query;

static int ask(int netlink, uint16_t type, uint16_t flags, uint8_t family, struct inet_diag_sockid id) {
    const uint32_t states = ~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT | 1U << TCP_CLOSE);
    Query query = {{sizeof(query), type, NLM_F_REQUEST | flags}, {family, IPPROTO_TCP, 0, 0, states, id}};
    return write(netlink, &query, sizeof(query)) < 0 ? negative_errno() : 0;
}

static bool leaves_guest(const struct inet_diag_msg *connection) {
    size_t word = connection->idiag_family == AF_INET6 ? 3 : 0; /* where an IPv4 address would be */
    uint32_t own = inet_addr(GUEST_ADDRESS);
    return connection->id.idiag_src[word] == own && connection->id.idiag_dst[word] != own;
}

static int reset_family(uint8_t family) {
    static char replies[32 * KIB] __attribute__((aligned(NLMSG_ALIGNTO)));
    _close_ int lister = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG),
                killer = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    TRY(ask(lister, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, (struct inet_diag_sockid){}));
    for (ssize_t left; (left = recv(lister, replies, sizeof(replies), MSG_DONTWAIT)) > 0;) {
        for (struct nlmsghdr *reply = (void *)replies; NLMSG_OK(reply, (size_t)MAX(left, 0));
             reply = NLMSG_NEXT(reply, left)) {
            const struct inet_diag_msg *connection = NLMSG_DATA(reply);
            if (reply->nlmsg_type == SOCK_DIAG_BY_FAMILY && leaves_guest(connection))
                TRY(ask(killer, SOCK_DESTROY, 0, family, connection->id));
        }
    }
    return 0;
}

int connections_reset(void) {
    return reset_family(AF_INET) ?: reset_family(AF_INET6);
}
