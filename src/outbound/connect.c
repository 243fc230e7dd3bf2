#include "outbound/connect.h"

#include "async/socket.h"
#include "base/fd.h"
#include "outbound/address_filter.h"
#include "outbound/company_proxy.h"
#include "policy/verdict.h"

#define CONNECT_TIMEOUT (30 * SEC)
#define MIN_TIMEOUT_PER_ADDRESS (3 * SEC)

int connect_to_any(const Addresses *addresses, uint16_t port, AddressText *ret) {
    int fd = -ENETUNREACH;
    for (size_t i = 0; i < addresses->count && fd < 0 && fd != -ECANCELED; i++) {
        struct sockaddr_storage target;
        socklen_t length = address_to_socket(&addresses->items[i], port, &target);
        fd = tcp_connect((struct sockaddr *)&target, length,
                         after(MAX(CONNECT_TIMEOUT / addresses->count, MIN_TIMEOUT_PER_ADDRESS)));
        *ret = address_format(&addresses->items[i]);
    }
    return fd;
}

static bool is_stores_port(const Outbound *outbound, uint16_t port) {
    return outbound->store && port == outbound->store->port;
}

static int find_open_addresses(const Outbound *outbound, const Host *host, uint16_t port, Addresses *ret,
                               Error *err) {
    TRY(resolve(outbound->egress, host, ret, err));
    bool is_fleets_port = outbound->fleet && outbound->fleet->count > 0; /* one of them may be on this host */
    TRY(filter_closed_addresses(outbound->egress, host, port == outbound->api_port || is_fleets_port, ret,
                                err));
    if (is_fleets_port)
        TRY(fleet_filter_addresses(outbound->egress, outbound->fleet, host, ret, err));
    if (is_stores_port(outbound, port))
        TRY(filter_store_addresses(outbound->egress, outbound->store, host, ret, err));
    size_t kept = 0;
    for (size_t i = 0; i < ret->count; i++)
        if (policy_check_address(outbound->policy, host, &ret->items[i], port, err) == 0)
            ret->items[kept++] = ret->items[i];
    ret->count = kept;
    return kept > 0 ? 0 : -EACCES;
}

static int connect_through_proxy(const Outbound *outbound, const Host *host, uint16_t port, Error *err) {
    const CompanyProxy *proxy = &outbound->egress->proxy;
    Addresses addresses;
    TRY(host_is_address(host, &(Address){}) ? find_open_addresses(outbound, host, port, &addresses, err)
                                            : check_proxied_name(host, err));
    TRY(resolve(outbound->egress, &proxy->host, &addresses, err));
    _close_ int fd = connect_to_any(&addresses, proxy->port, &(AddressText){});
    if (fd < 0)
        return fail(err, -EHOSTUNREACH,
                    "cannot connect to the company proxy: %s; the operator should check egress.proxy",
                    error_text(fd));
    TRY(company_proxy_connect(proxy, fd, host, port, err));
    return fd_take(&fd);
}

int outbound_connect(const Outbound *outbound, const Host *host, uint16_t port, AddressText *ret,
                     Error *err) {
    *ret = (AddressText){};
    if (is_stores_port(outbound, port))
        TRY(check_not_store(outbound->store, host, err));
    if (outbound->fleet)
        TRY(fleet_check_name(outbound->fleet, host, err));
    if (outbound->egress->proxy.port)
        return connect_through_proxy(outbound, host, port, err);

    Addresses addresses;
    TRY(find_open_addresses(outbound, host, port, &addresses, err));
    int fd = connect_to_any(&addresses, port, ret);
    return fd < 0 ? fail(err, -EHOSTUNREACH, "cannot connect to %s:%u: %s", host->name, port, error_text(fd))
                  : fd;
}

int outbound_connect_for_operator(const EgressConfig *egress, const Host *host, uint16_t port, Error *err) {
    Addresses addresses = {};
    int r = resolve(egress, host, &addresses, err);
    if (egress->proxy.port && (r < 0 || address_classify(&addresses.items[0], &(AddressContext){},
                                                         &(const char *){NULL}) == ADDRESS_OPEN))
        return connect_through_proxy(&(Outbound){egress}, host, port, err);
    TRY(r);
    int fd = connect_to_any(&addresses, port, &(AddressText){});
    return fd < 0 ? fail(err, -EHOSTUNREACH, "cannot connect to %s:%u: %s", host->name, port, error_text(fd))
                  : fd;
}
