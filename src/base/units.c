#include "base/units.h"

typedef struct {
    const char *suffix;
    uint64_t factor;
} Unit;

static const Unit sizes[] = {
    {"", 1},
    {"b", 1},
    {"k", KIB},
    {"kib", KIB},
    {"kb", 1000},
    {"m", MIB},
    {"mib", MIB},
    {"mb", 1000000},
    {"g", GIB},
    {"gib", GIB},
    {"gb", 1000000000},
    {"t", 1024 * GIB},
    {"tib", 1024 * GIB},
    {"tb", 1000000000000},
    {},
};

static const Unit durations[] = {
    {"", SEC}, {"ms", MSEC}, {"s", SEC}, {"m", MINUTE}, {"h", HOUR}, {"d", DAY}, {},
};

static int parse_scaled(Str text, const Unit *units, uint64_t *ret) {
    size_t length = 0;
    while (length < text.len && (is_digit(text.ptr[length]) || text.ptr[length] == '.'))
        length++;

    Str whole_digits, fraction_digits;
    uint64_t whole, fraction = 0, denominator = 1, value;
    if (str_cut(str_head(text, length), '.', &whole_digits, &fraction_digits)) {
        if (fraction_digits.len > 6)
            return -EINVAL;
        TRY(str_to_u64(fraction_digits, UINT64_MAX, &fraction));
        for (size_t i = 0; i < fraction_digits.len; i++)
            denominator *= 10;
    }
    TRY(str_to_u64(whole_digits, UINT64_MAX, &whole));

    Str suffix = str_trim(str_skip(text, length));
    for (const Unit *unit = units; unit->suffix; unit++) {
        if (!str_equal_nocase(suffix, str_from(unit->suffix)))
            continue;
        if (__builtin_mul_overflow(whole, unit->factor, &value) || value > INT64_MAX / 2)
            return -ERANGE;
        *ret = value + fraction * unit->factor / denominator;
        return 0;
    }
    return -EINVAL;
}

int parse_size(Str text, uint64_t *ret, Error *err) {
    if (parse_scaled(text, sizes, ret) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not a size; write it like 512M or 2G", STR_ARG(text));
    return 0;
}

int parse_duration(Str text, usec_t *ret, Error *err) {
    if (parse_scaled(text, durations, ret) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not a duration; write it like 30s, 5m or 2h", STR_ARG(text));
    return 0;
}

int duration_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err) {
    const json_t *value = json_object_get(request, key);
    double microseconds = json_is_number(value) ? json_number_value(value) * SEC : -1;
    if (json_is_string(value))
        TRY(parse_duration(str_from(json_string_value(value)), ret, err));
    else if (microseconds >= 0 && microseconds <= (double)limit)
        *ret = MAX((usec_t)microseconds, microseconds > 0);
    else if (value)
        *ret = NEVER;
    if (*ret > limit)
        return fail(err, -EINVAL, "\"%s\" is out of range; give seconds, or text like \"5m\", up to %d days",
                    key, (int)(limit / DAY));
    return 0;
}
