#include "dialer/resolve.h"

#include <ares.h>

#include "async/fiber.h"

enum {
    TRY_MILLISECONDS = 3000,
    TRIES = 3,
};

typedef struct {
    bool done;
    int status;
    Addresses found;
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

static int drive(ares_channel channel) {
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    struct pollfd fds[ARES_GETSOCK_MAXNUM];
    size_t count = 0;
    unsigned wanted = (unsigned)ares_getsock(channel, sockets, ARES_GETSOCK_MAXNUM);
    for (unsigned i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
        short events =
            (short)((wanted >> i & 1 ? POLLIN : 0) | (wanted >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0));
        if (events)
            fds[count++] = (struct pollfd){.fd = sockets[i], .events = events};
    }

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
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES, .timeout = TRY_MILLISECONDS, .tries = TRIES};
    Lookup lookup = {};
    _cleanup_(ares_destroyp) ares_channel channel = NULL;
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS);
    if (status == ARES_SUCCESS && egress->resolver[0])
        status = ares_set_servers_ports_csv(channel, egress->resolver);
    if (status != ARES_SUCCESS)
        return fail(err, -EIO, "cannot start a lookup: %s", ares_strerror(status));

    ares_getaddrinfo(channel, host->name, NULL,
                     &(struct ares_addrinfo_hints){.ai_family = AF_UNSPEC, .ai_flags = ARES_AI_NOSORT},
                     on_answer, &lookup);
    while (!lookup.done)
        TRY(drive(channel));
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
