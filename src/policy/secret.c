#include "policy/secret.h"

#include "base/crypto.h"
#include "http/head.h"
#include "http/url.h"

enum {
    MAX_DECODINGS = 3
};

int secret_name_check(const char *name, Error *err) {
    if (!str_is_word(str_from(name), "_") || is_digit(name[0]) || strlen(name) > SECRET_MAX_NAME)
        return fail(
            err, -EINVAL,
            "\"%.200s\" cannot name a secret; use up to %d letters, digits and underscores, as for an "
            "environment variable",
            name, SECRET_MAX_NAME);
    return 0;
}

int secret_value_check(Str value, Error *err) {
    if (value.len == 0)
        return fail(err, -EINVAL, "the secret's value is empty; pass it on stdin");
    if (value.len > SECRET_MAX_VALUE)
        return fail(err, -EINVAL, "the secret's value exceeds %d bytes; check what was passed",
                    SECRET_MAX_VALUE);
    if (str_has_control(value) || !str_is_utf8(value))
        return fail(
            err, -EINVAL,
            "the secret's value holds a line break, a control character or bytes that are not text, which a "
            "header cannot carry; pass one line of text");
    return 0;
}

static int parse_form(Str text, Destination *destination, Error *err) {
    Str name, argument;
    bool has_argument = str_cut(text, ':', &name, &argument);
    if (!STR_COPY(destination->argument, argument))
        return fail(err, -EINVAL, "the form is too long");

    if (str_equal(name, STR("bearer")) && !has_argument) {
        destination->form = FORM_BEARER;
    } else if (str_equal(name, STR("header")) && has_argument) {
        if (!http_is_token(argument) || http_is_hop_by_hop(argument) ||
            str_equal_nocase(argument, STR("Host")))
            return fail(err, -EINVAL, "that header cannot carry a secret");
        destination->form = FORM_HEADER;
    } else if (str_equal(name, STR("basic")) && has_argument) {
        if (str_has(argument, ':') || str_has_control(argument)) /* RFC 7617 §2 */
            return fail(err, -EINVAL, "a user name holds no colon and no control character");
        destination->form = FORM_BASIC;
    } else {
        return fail(err, -EINVAL, "the forms are bearer, header:NAME and basic:USER");
    }
    return 0;
}

/* Looks for ".." between any two characters that some server takes for separators. */
static bool has_parent_segment(Str path) {
    size_t dots = 0, others = 0;
    for (size_t i = 0; i <= path.len; i++) {
        if (i == path.len || str_has(STR("/\\;?#\0"), path.ptr[i])) {
            if (dots >= 2 && others == 0)
                return true;
            dots = others = 0;
        } else if (path.ptr[i] == '.') {
            dots++;
        } else if ((uint8_t)path.ptr[i] > ' ') {
            others++;
        }
    }
    return false;
}

/* Servers differ in how often they decode a path, so every reading is tried. */
static bool may_climb(Str path, unsigned decodings) {
    if (has_parent_segment(path) || !str_is_utf8(path))
        return true;
    _buf_ Buf decoded = {};
    url_decode(&decoded, path);
    if (buf_len(&decoded) == path.len)
        return false;
    return decodings == MAX_DECODINGS || may_climb(buf_str(&decoded), decodings + 1);
}

static int parse_destination(Str text, Destination *destination, Error *err) {
    Str place, form, authority, path, host, port;
    if (str_cut(text, '=', &place, &form))
        TRY(parse_form(form, destination, err));

    str_cut(place, '/', &authority, &path);
    if (str_strip_suffix(&authority, STR(":")))
        return fail(err, -EINVAL, "a destination names a host, not a URL");
    path = str_skip(place, authority.len);
    str_strip_suffix(&path, STR("/"));
    if (path.len &&
        (!str_is_word(path, "/-._~%@:+,!$&'()") || may_climb(path, 0) || !STR_COPY(destination->path, path)))
        return fail(err, -EINVAL, "the path must be a plain prefix, with no wildcard, query or \"..\"");

    if (str_cut(authority, ':', &host, &port))
        TRY(port_parse(port, &destination->port, err));
    TRY(pattern_parse(host, &destination->pattern, err));
    if (destination->pattern.kind == PATTERN_ANY)
        return fail(err, -EINVAL, "a secret cannot go to every host");
    if (destination->pattern.kind == PATTERN_RANGE && path.len > 1 && is_digit(path.ptr[1]) && path.len <= 3)
        return fail(err, -EINVAL, "a secret cannot go to an address range");
    return 0;
}

int destination_parse(Str text, Destination *ret, Error *err) {
    Destination destination = {.port = 443};
    Error why;
    if (parse_destination(text, &destination, &why) < 0)
        return fail(err, -EINVAL,
                    "the destination \"%.*s\" is malformed: %s; write HOST[:PORT][/PATH][=FORM]",
                    STR_ARG(text), why.message);
    *ret = destination;
    return 0;
}

int destinations_check(const json_t *destinations, Error *err) {
    _strv_ Strv texts = {};
    TRY(json_to_strv(destinations, "to", SECRET_MAX_DESTINATIONS, &texts, err));
    if (texts.count == 0)
        return fail(err, -EINVAL, "a secret needs a destination; give one with --to HOST");
    for (size_t i = 0; i < texts.count; i++)
        TRY(destination_parse(str_from(texts.items[i]), &(Destination){}, err));
    return 0;
}

bool destination_covers_host(const Destination *destination, const Host *host, uint16_t port) {
    return port == destination->port && pattern_matches_same_owner(&destination->pattern, host);
}

bool destination_covers_path(const Destination *destination, Str path) {
    if (!destination->path[0])
        return true;
    return str_strip_prefix(&path, str_from(destination->path)) && (path.len == 0 || path.ptr[0] == '/') &&
           !may_climb(path, 0);
}

Str destination_header(const Destination *destination, Str value, Buf *out) {
    if (destination->form == FORM_BASIC) {
        _buf_ Buf pair = {};
        buf_printf(&pair, "%s:", destination->argument);
        buf_append(&pair, value);
        buf_append(out, STR("Basic "));
        base64_encode(out, buf_str(&pair));
    } else {
        buf_append(out, destination->form == FORM_BEARER ? STR("Bearer ") : STR(""));
        buf_append(out, value);
    }
    return destination->form == FORM_HEADER ? str_from(destination->argument) : STR("Authorization");
}
