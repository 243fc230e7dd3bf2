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
    {"ms", MSEC},
    {"s", SEC},
    {"sec", SEC},
    {"secs", SEC},
    {"second", SEC},
    {"seconds", SEC},
    {"m", MINUTE},
    {"min", MINUTE},
    {"mins", MINUTE},
    {"minute", MINUTE},
    {"minutes", MINUTE},
    {"h", HOUR},
    {"hr", HOUR},
    {"hrs", HOUR},
    {"hour", HOUR},
    {"hours", HOUR},
    {"d", DAY},
    {"day", DAY},
    {"days", DAY},
    {"w", 7 * DAY},
    {"week", 7 * DAY},
    {"weeks", 7 * DAY},
    {},
};

static const Unit bare_seconds[] = {{"", SEC}, {}};

static bool is_numeric(char c) {
    return is_digit(c) || c == '.';
}

static int parse_scaled(Str text, const Unit *units, uint64_t *ret) {
    size_t length = 0;
    while (length < text.len && is_numeric(text.ptr[length]))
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

/* Takes a number and whatever follows it, up to the next number. */
static Str take_term(Str *text) {
    size_t length = 0;
    while (length < text->len && is_numeric(text->ptr[length]))
        length++;
    while (length < text->len && !is_numeric(text->ptr[length]))
        length++;
    Str term = str_head(*text, length);
    *text = str_skip(*text, length);
    return str_trim(term);
}

static bool has_unit(Str term, char letter) {
    return term.len >= 2 && term.ptr[term.len - 1] == letter &&
           (is_numeric(term.ptr[term.len - 2]) || term.ptr[term.len - 2] == ' ');
}

static int could_be_months(Str text, Error *err) {
    return fail(err, -EINVAL,
                "\"%.*s\" could mean minutes or months; write minutes like 6min, or days like 180d",
                STR_ARG(text));
}

int parse_duration(Str text, usec_t *ret, Error *err) {
    if (parse_scaled(text, bare_seconds, ret) == 0)
        return 0;
    usec_t sum = 0;
    Str rest = text;
    do {
        Str term = take_term(&rest);
        usec_t value;
        if (has_unit(term, 'M') && term.len == text.len)
            return could_be_months(text, err);
        if (parse_scaled(term, durations, &value) < 0 || (sum += value) > INT64_MAX / 2)
            return fail(err, -EINVAL, "\"%.*s\" is not a duration; write it like 30s, 90min, 1h30m or 7d",
                        STR_ARG(text));
    } while (rest.len > 0);
    *ret = sum;
    return 0;
}

int parse_lifetime(Str text, usec_t *ret, Error *err) {
    usec_t value;
    if (parse_scaled(text, bare_seconds, &value) == 0 && value > 0)
        return fail(err, -EINVAL, "\"%.*s\" has no unit; write %.*ss, %.*smin, %.*sh or %.*sd", STR_ARG(text),
                    STR_ARG(text), STR_ARG(text), STR_ARG(text), STR_ARG(text));
    return parse_duration(text, ret, err);
}

int parse_retention(Str text, usec_t *ret, Error *err) {
    Str rest = text;
    return has_unit(take_term(&rest), 'm') && rest.len == 0 ? could_be_months(text, err)
                                                            : parse_lifetime(text, ret, err);
}

static int from_request(int (*parse)(Str, usec_t *, Error *), const json_t *request, const char *key,
                        usec_t limit, usec_t *ret, Error *err) {
    const json_t *value = json_object_get(request, key);
    double microseconds = json_is_number(value) ? json_number_value(value) * SEC : -1;
    if (json_is_string(value))
        TRY(parse(str_from(json_string_value(value)), ret, err));
    else if (microseconds >= 0 && microseconds <= (double)limit)
        *ret = MAX((usec_t)microseconds, microseconds > 0);
    else if (value)
        *ret = NEVER;
    if (*ret > limit)
        return fail(err, -EINVAL, "\"%s\" is out of range; give seconds, or text like \"5m\", up to %d days",
                    key, (int)(limit / DAY));
    return 0;
}

int duration_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err) {
    return from_request(parse_duration, request, key, limit, ret, err);
}

int lifetime_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err) {
    return from_request(parse_lifetime, request, key, limit, ret, err);
}
