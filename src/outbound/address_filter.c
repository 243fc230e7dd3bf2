#include "outbound/address_filter.h"

#include <ifaddrs.h>

#include "base/alloc.h"

static int list_own_addresses(Address **ret, size_t *count) {
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return negative_errno();
    for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
        Address address;
        if (address_from_socket(entry->ifa_addr, &address) == 0)
            *APPEND(*ret, *count) = address;
    }
    freeifaddrs(interfaces);
    return 0;
}

/* The reason names the kind of address and not the address, since the guest gets to read it. */
int filter_closed_addresses(const EgressConfig *egress, const Host *host, bool is_our_port,
                            Addresses *addresses, Error *err) {
    _free_ Address *own = NULL;
    AddressContext around = {
        .opened = egress->opened, .n_opened = egress->n_opened, .is_our_port = is_our_port};
    int r = list_own_addresses(&own, &around.n_own);
    if (r < 0)
        return fail_code(err, r, "cannot list this host's addresses");
    around.own = own;

    size_t kept = 0;
    const char *kind = NULL;
    AddressClass class = ADDRESS_CLOSED;
    for (size_t i = 0; i < addresses->count; i++)
        if ((class = address_classify(&addresses->items[i], &around, &kind)) == ADDRESS_OPEN)
            addresses->items[kept++] = addresses->items[i];
    addresses->count = kept;
    if (kept > 0)
        return 0;
    return fail(err, -EACCES, "%s leads to %s, which is closed; %s", host->name, kind,
                class == ADDRESS_FORBIDDEN ? "nothing opens it"
                                           : "the operator can open it with egress.private in config.yaml");
}

int check_proxied_name(const Host *host, Error *err) {
    static const HostPattern closed[] = {
        {PATTERN_NAME, {"localhost"}},     {PATTERN_SUBDOMAINS, {"localhost"}},
        {PATTERN_NAME, {"metadata"}},      {PATTERN_NAME, {"metadata.google.internal"}},
        {PATTERN_NAME, {"instance-data"}},
    };
    FOR_EACH(pattern, closed)
        if (pattern_matches(pattern, host))
            return fail(err, -EACCES,
                        "%s would lead to the company proxy's own host or its cloud, which is closed; "
                        "nothing opens it",
                        host->name);
    return 0;
}
