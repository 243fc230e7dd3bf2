/* Host names, and the patterns that match them. A name is parsed once, here, and the same canonical form
 * is used for policy, DNS, certificates, secrets and the audit log. The types own no memory, and nothing
 * yields. */
#pragma once

#include "base/error.h"
#include "policy/address.h"

enum {
    HOST_MAX = 253
};

/* A name in lower case with no final dot, or an IPv4 address in its usual form. */
typedef struct {
    char name[HOST_MAX + 1];
} Host;

int host_parse(Str text, Host *ret, Error *err);
bool host_is_address(const Host *host, Address *ret);

int port_parse(Str text, uint16_t *ret, Error *err);

static inline bool port_is_web(uint16_t port) {
    return port == 80 || port == 443;
}

/* "host" or "host:port", as in a Host header. */
int authority_parse(Str text, uint16_t default_port, Host *host, uint16_t *port, Error *err);

typedef struct {
    Host host;
    uint16_t port;
    Str authority;
    Str rest; /* the path and the query, either of which may be missing */
} WebUrl;

/* Returns 1 for https, and 0 for http. */
int url_parse_web(Str text, WebUrl *ret, Error *err);

typedef enum {
    PATTERN_ANY,        /* "*" */
    PATTERN_RANGE,      /* "203.0.113.0/24" */
    PATTERN_SUBDOMAINS, /* "*.example.com" */
    PATTERN_NAME,
} PatternKind;

typedef struct {
    PatternKind kind;
    Host host;
    AddressRange range;
} HostPattern;

typedef struct {
    char text[HOST_MAX + 3];
} PatternText;

/* Parses what a person typed, so it accepts an international name too. */
int pattern_parse(Str text, HostPattern *ret, Error *err);
PatternText pattern_format(const HostPattern *pattern);

/* Whether it is a wildcard over a whole public suffix, such as *.github.io. */
bool pattern_is_public_suffix(const HostPattern *pattern);

/* Refuses a wildcard over a public suffix. It applies to new allow and ask rules, and to new destinations. */
int pattern_check_wildcard(const HostPattern *pattern, Error *err);

/* A host that `pattern` matches, and that no narrower pattern does. */
Host pattern_sample(const HostPattern *pattern);

bool pattern_matches(const HostPattern *pattern, const Host *host);

/* Whether `outer` matches every host that `inner` does. */
bool pattern_covers(const HostPattern *outer, const HostPattern *inner);

/* A sort order in which each pattern is directly followed by those that it covers. */
int pattern_compare(const HostPattern *a, const HostPattern *b);

/* Like pattern_matches(), but a wildcard does not match names that may belong to other people. */
bool pattern_matches_same_owner(const HostPattern *pattern, const Host *host);

/* Whether both lie under one registrable domain. */
bool hosts_have_same_owner(const Host *a, const Host *b);

/* Of two patterns that match one host, the more specific scores higher. */
unsigned pattern_specificity(const HostPattern *pattern);
