#include "outbound/addresses.h"

#include "outbound/resolver.h"

typedef struct {
    bool done;
    int status;
    Addresses found;
} Lookup;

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

static int ask_resolver(const EgressConfig *egress, const Host *host, Addresses *ret, Error *err) {
    Lookup lookup = {};
    _resolver_ Resolver resolver = {};
    TRY(resolver_open(&resolver, egress, err));
    ares_getaddrinfo(resolver.channel, host->name, NULL,
                     &(struct ares_addrinfo_hints){.ai_family = AF_UNSPEC, .ai_flags = ARES_AI_NOSORT},
                     on_answer, &lookup);
    TRY(resolver_wait(&resolver, &lookup.done));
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
