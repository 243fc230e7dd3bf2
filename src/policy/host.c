#include "policy/host.h"

#include <idn2.h>
#include <stdio.h>

#include "base/alloc.h"
#include "policy/public_suffix.h"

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

static int parse_typed_name(Str text, Host *ret, Error *err) {
    bool is_ascii = true;
    for (size_t i = 0; i < text.len; i++)
        is_ascii &= (uint8_t)text.ptr[i] < 0x80;
    if (is_ascii || str_has(text, '\0'))
        return host_parse(text, ret, err);

    _free_ char *typed = str_dup(text), *ascii = NULL;
    int status = idn2_lookup_u8((uint8_t *)typed, (uint8_t **)&ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
    return status == IDN2_OK
               ? host_parse(str_from(ascii), ret, err)
               : fail(err, -EINVAL, "it is not a valid international name: %s", idn2_strerror(status));
}

int url_parse_web(Str text, WebUrl *ret, Error *err) {
    Str scheme, rest, name, digits, fragment;
    str_cut(text, '#', &rest, &fragment);
    str_cut(rest, ':', &scheme, &rest);
    bool is_tls = str_equal_nocase(scheme, STR("https"));
    if ((!is_tls && !str_equal_nocase(scheme, STR("http"))) || !str_strip_prefix(&rest, STR("//")) ||
        str_has_control(rest) || str_has(rest, ' '))
        return fail(err, -EINVAL, "\"%.*s\" is not a URL; write it like https://example.com/path",
                    STR_ARG(text));

    size_t length = 0;
    while (length < rest.len && rest.ptr[length] != '/' && rest.ptr[length] != '?')
        length++;
    *ret = (WebUrl){
        .port = is_tls ? 443 : 80, .authority = str_head(rest, length), .rest = str_skip(rest, length)};
    if (str_cut(ret->authority, ':', &name, &digits))
        TRY(port_parse(digits, &ret->port, err));
    TRY(parse_typed_name(name, &ret->host, err));
    return is_tls;
}

int pattern_parse(Str text, HostPattern *ret, Error *err) {
    HostPattern pattern = {};
    if (str_equal(text, STR("*"))) {
        pattern.kind = PATTERN_ANY;
    } else if (range_parse(text, &pattern.range) == 0) {
        pattern.kind = PATTERN_RANGE;
    } else {
        pattern.kind = str_strip_prefix(&text, STR("*.")) ? PATTERN_SUBDOMAINS : PATTERN_NAME;
        TRY(parse_typed_name(text, &pattern.host, err));
        if (host_is_address(&pattern.host, &(Address){}))
            return fail(err, -EINVAL, "an address takes no wildcard and no final dot");
    }
    *ret = pattern;
    return 0;
}

bool pattern_is_public_suffix(const HostPattern *pattern) {
    return pattern->kind == PATTERN_SUBDOMAINS && domain_is_public_suffix(pattern->host.name);
}

int pattern_check_wildcard(const HostPattern *pattern, Error *err) {
    const char *domain = pattern->host.name;
    if (pattern_is_public_suffix(pattern))
        return fail(err, -EINVAL,
                    "anyone can get a name under %s, so *.%s covers strangers' hosts; write HOST, or a "
                    "wildcard under a name of your own",
                    domain, domain);
    if (pattern->kind == PATTERN_SUBDOMAINS && suffixes_are_missing())
        return fail(err, -EINVAL,
                    "the server has no public suffix list to check *.%s against; run `sudo airlock setup` on "
                    "its host",
                    domain);
    return 0;
}

PatternText pattern_format(const HostPattern *pattern) {
    PatternText result;
    const AddressRange *range = &pattern->range;
    if (pattern->kind != PATTERN_RANGE) {
        const char *wildcard = pattern->kind == PATTERN_ANY          ? "*"
                               : pattern->kind == PATTERN_SUBDOMAINS ? "*."
                                                                     : "";
        stpcpy(stpcpy(result.text, wildcard), pattern->host.name);
    } else {
        snprintf(result.text, sizeof(result.text), range->bits == 128 ? "%s" : "%s/%u",
                 address_format(&range->base).text, range->bits - (address_is_ipv4(&range->base) ? 96 : 0));
    }
    return result;
}

Host pattern_sample(const HostPattern *pattern) {
    Host sample;
    STR_COPY(sample.name, str_from(pattern->kind == PATTERN_RANGE ? address_format(&pattern->range.base).text
                                                                  : pattern_format(pattern).text));
    return sample;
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

/* Counts from the end of the name. A wildcard's name has its dot in front. 0 once the name has ended. */
static char character_from_end(const HostPattern *pattern, size_t length, size_t index) {
    if (index < length)
        return pattern->host.name[length - 1 - index];
    return index == length && pattern->kind == PATTERN_SUBDOMAINS ? '.' : '\0';
}

int pattern_compare(const HostPattern *a, const HostPattern *b) {
    if (a->kind < PATTERN_SUBDOMAINS || b->kind < PATTERN_SUBDOMAINS)
        return (int)a->kind - (int)b->kind
                   ?: memcmp(&a->range.base, &b->range.base, sizeof(Address))
                          ?: (int)a->range.bits - (int)b->range.bits;
    size_t a_length = strlen(a->host.name), b_length = strlen(b->host.name);
    for (size_t i = 0;; i++) {
        char left = character_from_end(a, a_length, i), right = character_from_end(b, b_length, i);
        if (left != right || !left)
            return left - right;
    }
}

bool pattern_matches_same_owner(const HostPattern *pattern, const Host *host) {
    if (!pattern_matches(pattern, host))
        return false;
    if (pattern->kind != PATTERN_SUBDOMAINS)
        return true;
    const char *domain = pattern->host.name;
    if (suffixes_are_missing() || domain_is_public_suffix(domain) ||
        strlen(public_suffix_of(host->name)) > strlen(domain))
        return false;

    /* The public suffix list has only some of the domains in which a provider's customers get names. It
     * lags behind new regions, and lacks BUCKET.s3-accelerate.amazonaws.com. So under such a provider,
     * only direct subdomains count as its own. */
    return streq(strchr(host->name, '.') + 1, domain) || !domain_has_public_suffix_below(domain);
}

bool hosts_have_same_owner(const Host *a, const Host *b) {
    if (streq(a->name, b->name))
        return true;
    if (host_is_address(a, &(Address){}) || host_is_address(b, &(Address){}))
        return false;
    return streq(registrable_domain_of(a->name), registrable_domain_of(b->name));
}

unsigned pattern_specificity(const HostPattern *pattern) {
    size_t detail = pattern->kind == PATTERN_RANGE ? pattern->range.bits : strlen(pattern->host.name);
    return (unsigned)pattern->kind << 8 | (unsigned)detail;
}
