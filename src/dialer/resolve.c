#include "dialer/resolve.h"

#include <ares.h>

#include "async/fiber.h"

enum {
    TRY_MILLISECONDS = 3000,
    TRIES = 3,
    MAX_SOCKETS = 32, /* of one lookup: two for each name server that it tries */
};

typedef struct {
    bool done;
    int status;
    Addresses found;
    struct pollfd sockets[MAX_SOCKETS]; /* those that c-ares waits on */
    size_t n_sockets;
} Lookup;

DEFINE_CLEANUP(ares_channel, ares_destroy)

/* Each family gets half the room, so that neither crowds out the other. */
static void collect(Addresses *found, const struct ares_addrinfo *result, int family) {
    size_t limit = found->count + MAX_ADDRESSES / 2;
    for (const struct ares_addrinfo_node *node = result->nodes; node && found->count < limit;
         node = node->ai_next)
        if (node->ai_family == family && address_from_socket(node->ai_addr, &found->items[found->count]) == 0)
            found->count++;
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *result) {
    Lookup *lookup = argument;
    lookup->done = true;
    lookup->status = status;
    if (!result)
        return;
    collect(&lookup->found, result, AF_INET);
    collect(&lookup->found, result, AF_INET6);
    ares_freeaddrinfo(result);
}

/* c-ares calls this whenever it wants something else of a socket, and with neither flag as it closes one. */
static void on_socket_state(void *argument, ares_socket_t fd, int readable, int writable) {
    Lookup *lookup = argument;
    for (size_t i = 0; i < lookup->n_sockets; i++)
        if (lookup->sockets[i].fd == fd)
            lookup->sockets[i] = lookup->sockets[--lookup->n_sockets];
    short events = (short)((readable ? POLLIN : 0) | (writable ? POLLOUT : 0));
    if (events && lookup->n_sockets < MAX_SOCKETS)
        lookup->sockets[lookup->n_sockets++] = (struct pollfd){.fd = fd, .events = events};
}

/* Waits once, for a socket or for the next timeout, and lets c-ares act on it. Yields. */
static int drive(ares_channel channel, const Lookup *lookup) {
    /* A copy, as c-ares changes the list while it acts. */
    struct pollfd fds[MAX_SOCKETS];
    size_t count = lookup->n_sockets;
    memcpy(fds, lookup->sockets, sizeof(fds));

    struct timeval storage, longest = {.tv_sec = 1};
    const struct timeval *left = ares_timeout(channel, &longest, &storage);
    int r = fds_wait(fds, count, after((usec_t)left->tv_sec * SEC + (usec_t)left->tv_usec));
    if (r < 0 && r != -ETIMEDOUT)
        return r;
    for (size_t i = 0; i < count; i++)
        ares_process_fd(channel, fds[i].revents & POLLIN ? fds[i].fd : ARES_SOCKET_BAD,
                        fds[i].revents & POLLOUT ? fds[i].fd : ARES_SOCKET_BAD);
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    return 0;
}

static int ask_resolver(const EgressConfig *egress, const Host *host, Addresses *ret, Error *err) {
    /* No search domains: the name that was judged is the name that is looked up. */
    Lookup lookup = {};
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                   .timeout = TRY_MILLISECONDS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = &lookup};
    _cleanup_(ares_destroyp) ares_channel channel = NULL;
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                                       ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && egress->resolver[0])
        status = ares_set_servers_ports_csv(channel, egress->resolver);
    if (status != ARES_SUCCESS)
        return fail(err, -EIO, "cannot start a lookup: %s", ares_strerror(status));

    ares_getaddrinfo(channel, host->name, NULL,
                     &(struct ares_addrinfo_hints){.ai_family = AF_UNSPEC, .ai_flags = ARES_AI_NOSORT},
                     on_answer, &lookup);
    while (!lookup.done)
        TRY(drive(channel, &lookup));
    if (lookup.found.count == 0)
        return fail(err, -EHOSTUNREACH, "cannot resolve %s: %s", host->name,
                    ares_strerror(lookup.status ?: ARES_ENODATA));
    *ret = lookup.found;
    return 0;
}

int resolve(const EgressConfig *egress, const Host *host, Addresses *ret, Error *err) {
    Addresses known = {.count = 1};
    bool found = host_is_address(host, &known.items[0]);
    for (size_t i = 0; !found && i < egress->n_hosts; i++) {
        found = streq(egress->hosts[i].host.name, host->name);
        known.items[0] = egress->hosts[i].address;
    }
    if (!found)
        return ask_resolver(egress, host, ret, err);
    *ret = known;
    return 0;
}
