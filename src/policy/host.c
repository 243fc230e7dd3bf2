#include "policy/host.h"

#include <libpsl.h>

enum {
    LABEL_MAX = 63
};

/* Resolvers read a name that ends in a number, such as 0x7f.1, as an address. */
static bool is_numeric(Str label) {
    bool hex = str_strip_prefix(&label, STR("0x"));
    for (size_t i = 0; i < label.len; i++)
        if (hex ? hex_digit(label.ptr[i]) < 0 : !is_digit(label.ptr[i]))
            return false;
    return true;
}

int host_parse(Str text, Host *ret, Error *err) {
    Host host;
    str_strip_suffix(&text, STR("."));
    if (!str_is_word(text, "-_.") || !STR_COPY(host.name, text))
        return fail(err, -EINVAL, "a host name has 1 to %d letters, digits, hyphens and dots", HOST_MAX);
    for (char *c = host.name; *c; c++)
        *c = to_lower(*c);

    Str label, rest = str_from(host.name);
    for (bool more = true; more;) {
        more = str_cut(rest, '.', &label, &rest);
        if (label.len == 0 || label.len > LABEL_MAX)
            return fail(err, -EINVAL, "each part of a host name has 1 to %d characters", LABEL_MAX);
    }
    if (is_numeric(label) && !host_is_address(&host, &(Address){}))
        return fail(err, -EINVAL, "%s is neither a host name nor an IPv4 address", host.name);
    *ret = host;
    return 0;
}

bool host_is_address(const Host *host, Address *ret) {
    return address_parse(str_from(host->name), ret) == 0;
}

int port_parse(Str text, uint16_t *ret, Error *err) {
    uint64_t port;
    if (str_to_u64(text, UINT16_MAX, &port) < 0 || port == 0)
        return fail(err, -EINVAL, "a port is a number from 1 to 65535");
    *ret = (uint16_t)port;
    return 0;
}

int authority_parse(Str text, uint16_t default_port, Host *host, uint16_t *port, Error *err) {
    Str name, digits;
    if (str_cut(text, ':', &name, &digits))
        TRY(port_parse(digits, &default_port, err));
    TRY(host_parse(name, host, err));
    *port = default_port;
    return 0;
}

int pattern_parse(Str text, HostPattern *ret, Error *err) {
    HostPattern pattern = {};
    if (str_equal(text, STR("*"))) {
        pattern.kind = PATTERN_ANY;
    } else if (!str_has(text, ':') && range_parse(text, &pattern.range) == 0) {
        pattern.kind = PATTERN_RANGE;
    } else {
        pattern.kind = str_strip_prefix(&text, STR("*.")) ? PATTERN_SUBDOMAINS : PATTERN_NAME;
        TRY(host_parse(text, &pattern.host, err));
        if (host_is_address(&pattern.host, &(Address){}))
            return fail(err, -EINVAL, "an address takes no wildcard and no final dot");
    }
    if (pattern.kind == PATTERN_SUBDOMAINS &&
        psl_is_public_suffix2(psl_builtin(), pattern.host.name, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE))
        return fail(err, -EINVAL, "anyone can get a name under %s, so a wildcard may not cover all of it",
                    pattern.host.name);
    *ret = pattern;
    return 0;
}

bool pattern_matches(const HostPattern *pattern, const Host *host) {
    Address address;
    Str name = str_from(host->name);
    switch (pattern->kind) {
    case PATTERN_ANY:
        return true;
    case PATTERN_RANGE:
        return host_is_address(host, &address) && range_contains(&pattern->range, &address);
    case PATTERN_SUBDOMAINS:
        return str_strip_suffix(&name, str_from(pattern->host.name)) && str_strip_suffix(&name, STR("."));
    default:
        return str_equal(name, str_from(pattern->host.name));
    }
}

bool pattern_covers(const HostPattern *outer, const HostPattern *inner) {
    if (outer->kind == PATTERN_ANY || inner->kind == PATTERN_ANY)
        return outer->kind == PATTERN_ANY;
    if (outer->kind == PATTERN_RANGE || inner->kind == PATTERN_RANGE)
        return outer->kind == inner->kind && outer->range.bits <= inner->range.bits &&
               range_contains(&outer->range, &inner->range.base);
    if (inner->kind == PATTERN_NAME)
        return pattern_matches(outer, &inner->host);
    return outer->kind == PATTERN_SUBDOMAINS &&
           (streq(outer->host.name, inner->host.name) || pattern_matches(outer, &inner->host));
}

bool pattern_matches_same_owner(const HostPattern *pattern, const Host *host) {
    if (!pattern_matches(pattern, host))
        return false;
    return pattern->kind != PATTERN_SUBDOMAINS ||
           strlen(psl_unregistrable_domain(psl_builtin(), host->name)) <= strlen(pattern->host.name);
}

unsigned pattern_specificity(const HostPattern *pattern) {
    size_t detail = pattern->kind == PATTERN_RANGE ? pattern->range.bits : strlen(pattern->host.name);
    return (unsigned)pattern->kind << 8 | (unsigned)detail;
}
