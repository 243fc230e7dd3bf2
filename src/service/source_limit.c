#include "service/source_limit.h"

#include "crypto/primitives.h"

bool source_limit_try(SourceLimits *limits, RateLimit rate, const Address *source) {
    const AddressRange range = range_around(source, address_is_ipv4(source) ? 128 : 64);
    uint8_t digest[SHA256_SIZE];
    sha256_raw((Str){(const char *)&range.base, sizeof(range.base)}, digest);
    usec_t *slot = &limits->spent_until[(size_t)(digest[0] << 8 | digest[1]) % COUNT(limits->spent_until)];
    rate.spent_until = *slot;
    bool is_allowed = rate_limit_try(&rate);
    *slot = rate.spent_until;
    return is_allowed;
}
