#include "outbound/resolver.h"

#include "async/fiber.h"

enum {
    TRY_MILLISECONDS = 3000,
    TRIES = 3,
};

/* c-ares calls this whenever it wants something else of a socket, and with neither flag as it closes one. */
static void on_socket_state(void *argument, ares_socket_t fd, int readable, int writable) {
    Resolver *resolver = argument;
    for (size_t i = 0; i < resolver->n_sockets; i++)
        if (resolver->sockets[i].fd == fd)
            resolver->sockets[i] = resolver->sockets[--resolver->n_sockets];
    short events = (short)((readable ? POLLIN : 0) | (writable ? POLLOUT : 0));
    if (events && resolver->n_sockets < RESOLVER_MAX_SOCKETS)
        resolver->sockets[resolver->n_sockets++] = (struct pollfd){.fd = fd, .events = events};
}

int resolver_open(Resolver *resolver, const EgressConfig *egress, Error *err) {
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                   .timeout = TRY_MILLISECONDS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = resolver};
    int status = ares_init_options(&resolver->channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                                       ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && egress->resolver[0])
        status = ares_set_servers_ports_csv(resolver->channel, egress->resolver);
    return status == ARES_SUCCESS ? 0 : fail(err, -EIO, "cannot start a lookup: %s", ares_strerror(status));
}

/* Waits once, for a socket or for the next timeout, and lets c-ares act on it. */
static int step(const Resolver *resolver) {
    /* A copy, as c-ares changes the list while it acts. */
    struct pollfd fds[RESOLVER_MAX_SOCKETS];
    size_t count = resolver->n_sockets;
    memcpy(fds, resolver->sockets, sizeof(fds));

    struct timeval storage, longest = {.tv_sec = 1};
    const struct timeval *left = ares_timeout(resolver->channel, &longest, &storage);
    int r = fds_wait(fds, count, after((usec_t)left->tv_sec * SEC + (usec_t)left->tv_usec));
    if (r < 0 && r != -ETIMEDOUT)
        return r;
    for (size_t i = 0; i < count; i++)
        ares_process_fd(resolver->channel, fds[i].revents & POLLIN ? fds[i].fd : ARES_SOCKET_BAD,
                        fds[i].revents & POLLOUT ? fds[i].fd : ARES_SOCKET_BAD);
    ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    return 0;
}

int resolver_wait(Resolver *resolver, const bool *done) {
    while (!*done)
        TRY(step(resolver));
    return 0;
}

void resolver_close(Resolver *resolver) {
    if (resolver->channel)
        ares_destroy(TAKE(resolver->channel));
}
