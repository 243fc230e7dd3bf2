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

static AddressClass classify(const EgressConfig *egress, const Address *address, const AddressContext *around,
                             const char **kind) {
    const Address inner = address_unwrap(address);
    FOR_EACH_OF(range, egress->closed, egress->n_closed) {
        if (range_contains(range, &inner) || range_contains(range, address)) {
            *kind = "an address in the operator's egress.closed_ranges";
            return ADDRESS_FORBIDDEN;
        }
    }
    return address_classify(address, around, kind);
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
        if ((class = classify(egress, &addresses->items[i], &around, &kind)) == ADDRESS_OPEN)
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

static int refuse_store(const Host *host, Error *err) {
    return fail(err, -EACCES, "%s leads to Airlock's store, which is closed; nothing opens it", host->name);
}

int check_not_store(const WebUrl *store, const Host *host, Error *err) {
    bool is_store = streq(host->name, store->host.name) ||
                    pattern_matches(&(HostPattern){PATTERN_SUBDOMAINS, store->host}, host);
    return is_store ? refuse_store(host, err) : 0;
}

static AddressClass class_of(const Address *address, const AddressContext *around) {
    return address_classify(address, around, &(const char *){NULL});
}

/* A server on this host may listen on all of its addresses. */
static bool is_among(const Address *address, const Addresses *list, const AddressContext *around) {
    Address inner = address_unwrap(address);
    for (const Address *item = list->items; item < list->items + list->count; item++)
        if (memcmp(item, &inner, sizeof(inner)) == 0 ||
            (class_of(item, around) == ADDRESS_FORBIDDEN && class_of(address, around) == ADDRESS_FORBIDDEN))
            return true;
    return false;
}

int filter_store_addresses(const EgressConfig *egress, const WebUrl *store, const Host *host,
                           Addresses *addresses, Error *err) {
    _free_ Address *own = NULL;
    AddressContext around = {.is_our_port = true};
    int r = list_own_addresses(&own, &around.n_own);
    if (r < 0)
        return fail_code(err, r, "cannot list this host's addresses");
    around.own = own;

    Addresses closed = {};
    bool is_literal = host_is_address(&store->host, &(Address){});
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        const Address *address = &addresses->items[i];
        bool may_be_store = is_literal || class_of(address, &around) != ADDRESS_OPEN;
        if (may_be_store && closed.count == 0 && resolve(egress, &store->host, &closed, NULL) < 0)
            return fail(err, -EHOSTUNREACH,
                        "cannot check that %s is not Airlock's store, whose name does not resolve; try again",
                        host->name);
        if (!may_be_store || !is_among(address, &closed, &around))
            addresses->items[kept++] = *address;
    }
    addresses->count = kept;
    return kept > 0 ? 0 : refuse_store(host, err);
}
