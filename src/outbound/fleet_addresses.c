#include "outbound/fleet_addresses.h"

#include "outbound/address_filter.h"

void fleet_addresses_add(FleetAddresses *list, Str host, uint16_t port) {
    FleetAddress entry = {.server.port = port};
    if (address_parse(host, &entry.address) == 0 || host_parse(host, &entry.server.host, NULL) == 0) {
        entry.address = address_unwrap(&entry.address);
        ARRAY_PUSH(list, entry);
    }
}

void fleet_addresses_select(const FleetAddresses *list, uint16_t port, FleetAddresses *ret) {
    ARRAY_FOR_EACH(entry, list)
        if (entry->server.port == port)
            ARRAY_PUSH(ret, *entry);
}

static bool is_named(const FleetAddress *entry) {
    return entry->server.host.name[0];
}

static int refuse(const Host *host, Error *err) {
    return fail(err, -EACCES, "%s leads to a server of Airlock's fleet, which is closed; nothing opens it",
                host->name);
}

int fleet_check_name(const FleetAddresses *closed, const Host *host, Error *err) {
    ARRAY_FOR_EACH(entry, closed)
        if (is_named(entry) && check_not_store(&entry->server, host, NULL) < 0)
            return refuse(host, err);
    return 0;
}

static bool is_listed(const FleetAddresses *closed, const Address *address) {
    Address inner = address_unwrap(address);
    ARRAY_FOR_EACH(entry, closed)
        if (!is_named(entry) && memcmp(&entry->address, &inner, sizeof(inner)) == 0)
            return true;
    return false;
}

int fleet_filter_addresses(const EgressConfig *egress, const FleetAddresses *closed, const Host *host,
                           Addresses *addresses, Error *err) {
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++)
        if (!is_listed(closed, &addresses->items[i]))
            addresses->items[kept++] = addresses->items[i];
    addresses->count = kept;
    int r = kept > 0 ? 0 : -EACCES;
    ARRAY_FOR_EACH(entry, closed)
        if (r == 0 && is_named(entry))
            r = filter_store_addresses(egress, &entry->server, host, addresses, err);
    return r == -EACCES ? refuse(host, err) : r;
}

void fleet_addresses_add_all(FleetAddresses *list, const json_t *addresses) {
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        Str text = json_str(json_array_get(addresses, i));
        const char *colon = memrchr(text.ptr, ':', text.len);
        Str host = str_head(text, colon ? (size_t)(colon - text.ptr) : 0);
        uint16_t port;
        if (port_parse(str_skip(text, host.len + 1), &port, NULL) < 0)
            continue;
        if (str_strip_prefix(&host, STR("[")))
            str_strip_suffix(&host, STR("]"));
        fleet_addresses_add(list, host, port);
    }
}

void fleet_addresses_free(FleetAddresses *list) {
    free(list->items);
}
