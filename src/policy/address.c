#include "policy/address.h"

#include <arpa/inet.h>

#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (bits)}
#define V6(bits, ...) {{{__VA_ARGS__}}, bits}

static const AddressRange ipv4_space = V4(0, 0, 0, 0, 0);
static const AddressRange global_unicast = V6(3, 0x20);

static const AddressRange metadata[] = {
    V4(169, 254, 169, 0, 24),                           /* most clouds */
    V4(169, 254, 170, 0, 24),                           /* AWS ECS and EKS */
    V4(169, 254, 0, 23, 32),                            /* Tencent */
    V4(169, 254, 42, 42, 32),                           /* Scaleway */
    V4(100, 100, 100, 200, 32),                         /* Alibaba */
    V4(168, 63, 129, 16, 32),                           /* Azure */
    V4(192, 0, 0, 192, 32),                             /* Oracle */
    V6(32, 0xfd, 0x00, 0x0e, 0xc2),                     /* AWS */
    V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), /* Google */
    V6(128, 0xfe, 0x80, [12] = 0xa9, 0xfe, 0xa9, 0xfe), /* OpenStack */
};

static const struct {
    AddressRange range;
    const char *kind;
} closed[] = {
    {V4(0, 0, 0, 0, 8), "an unspecified address"},    {V4(10, 0, 0, 0, 8), "a private address"},
    {V4(100, 64, 0, 0, 10), "a shared address"},      {V4(127, 0, 0, 0, 8), "a loopback address"},
    {V4(169, 254, 0, 0, 16), "a link-local address"}, {V4(172, 16, 0, 0, 12), "a private address"},
    {V4(192, 0, 0, 0, 24), "a reserved address"},     {V4(192, 168, 0, 0, 16), "a private address"},
    {V4(198, 18, 0, 0, 15), "a reserved address"},    {V4(224, 0, 0, 0, 4), "a multicast address"},
    {V4(240, 0, 0, 0, 4), "a reserved address"},      {V6(128, 0), "an unspecified address"},
    {V6(128, [15] = 1), "a loopback address"},        {V6(7, 0xfc), "a private address"},
    {V6(10, 0xfe, 0x80), "a link-local address"},     {V6(8, 0xff), "a multicast address"},
    {V6(32, 0x20, 0x01, 0, 0), "a Teredo address"},
};

/* IPv6 forms that carry an IPv4 address, and where. */
static const struct {
    AddressRange range;
    size_t offset;
} wrappers[] = {
    {V6(96, 0x00, 0x64, 0xff, 0x9b), 12}, /* NAT64 */
    {V6(16, 0x20, 0x02), 2},              /* 6to4 */
    {V6(96, [8] = 0xff, 0xff), 12},       /* translated */
};

static Address from_ipv4(const void *bytes) {
    Address address = ipv4_space.base;
    memcpy(&address.bytes[12], bytes, 4);
    return address;
}

bool address_is_ipv4(const Address *address) {
    return range_contains(&ipv4_space, address);
}

int address_parse(Str text, Address *ret) {
    char terminated[INET6_ADDRSTRLEN];
    Address parsed;
    if (str_has(text, '\0') || !STR_COPY(terminated, text))
        return -EINVAL;
    if (inet_pton(AF_INET, terminated, parsed.bytes) == 1)
        parsed = from_ipv4(parsed.bytes);
    else if (inet_pton(AF_INET6, terminated, parsed.bytes) != 1)
        return -EINVAL;
    *ret = parsed;
    return 0;
}

int address_from_socket(const struct sockaddr *socket, Address *ret) {
    if (socket && socket->sa_family == AF_INET)
        *ret = from_ipv4(&((const struct sockaddr_in *)socket)->sin_addr);
    else if (socket && socket->sa_family == AF_INET6)
        memcpy(ret->bytes, &((const struct sockaddr_in6 *)socket)->sin6_addr, 16);
    else
        return -EAFNOSUPPORT;
    return 0;
}

socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *ret) {
    if (address_is_ipv4(address)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&v4.sin_addr, &address->bytes[12], 4);
        memcpy(ret, &v4, sizeof(v4));
        return sizeof(v4);
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&v6.sin6_addr, address->bytes, 16);
    memcpy(ret, &v6, sizeof(v6));
    return sizeof(v6);
}

AddressText address_format(const Address *address) {
    AddressText result;
    bool v4 = address_is_ipv4(address);
    inet_ntop(v4 ? AF_INET : AF_INET6, &address->bytes[v4 ? 12 : 0], result.text, sizeof(result.text));
    return result;
}

int range_parse(Str text, AddressRange *ret) {
    Str base, prefix;
    AddressRange range = {.bits = 128};
    bool has_prefix = str_cut(text, '/', &base, &prefix);
    TRY(address_parse(base, &range.base));
    if (has_prefix) {
        uint64_t bits, width = str_has(base, ':') ? 128 : 32;
        TRY(str_to_u64(prefix, width, &bits));
        range.bits = (unsigned)(128 - width + bits);
    }
    *ret = range_around(&range.base, range.bits);
    return 0;
}

AddressRange range_around(const Address *address, unsigned bits) {
    AddressRange range = {*address, bits};
    for (unsigned bit = bits; bit < 128; bit++)
        range.base.bytes[bit / 8] &= (uint8_t)~(0x80 >> bit % 8);
    return range;
}

bool range_contains(const AddressRange *range, const Address *address) {
    size_t whole = range->bits / 8, spare = range->bits % 8;
    return memcmp(range->base.bytes, address->bytes, whole) == 0 &&
           (spare == 0 || (range->base.bytes[whole] ^ address->bytes[whole]) >> (8 - spare) == 0);
}

Address address_unwrap(const Address *address) {
    FOR_EACH(wrapper, wrappers)
        if (range_contains(&wrapper->range, address))
            return from_ipv4(&address->bytes[wrapper->offset]);
    return *address;
}

static bool is_this_host(const Address *address, const AddressContext *context) {
    static const AddressRange local[] = {V4(0, 0, 0, 0, 8), V4(127, 0, 0, 0, 8), V6(127, 0)};
    FOR_EACH(range, local)
        if (range_contains(range, address))
            return true;
    for (size_t i = 0; i < context->n_own; i++)
        if (memcmp(&context->own[i], address, sizeof(Address)) == 0)
            return true;
    return false;
}

static const char *closed_kind(const Address *address, const AddressContext *context) {
    FOR_EACH(entry, closed)
        if (range_contains(&entry->range, address))
            return entry->kind;
    if (is_this_host(address, context))
        return "an address of this host";
    return address_is_ipv4(address) || range_contains(&global_unicast, address) ? NULL : "a reserved address";
}

AddressClass address_classify(const Address *address, const AddressContext *context, const char **kind) {
    Address inner = address_unwrap(address);
    FOR_EACH(range, metadata) {
        if (range_contains(range, &inner)) {
            *kind = "a cloud metadata address";
            return ADDRESS_FORBIDDEN;
        }
    }
    if (context->is_our_port && is_this_host(&inner, context)) {
        *kind = "Airlock's own port";
        return ADDRESS_FORBIDDEN;
    }
    for (size_t i = 0; i < context->n_opened; i++)
        if (range_contains(&context->opened[i], &inner))
            return ADDRESS_OPEN;
    *kind = closed_kind(&inner, context);
    return *kind ? ADDRESS_CLOSED : ADDRESS_OPEN;
}
