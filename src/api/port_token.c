#include "api/port_token.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/host.h"
#include "sandbox/machine.h"

bool port_parse_host(const HttpHead *request, uint16_t *port, Str *id) {
    Str label, rest, digits;
    return str_cut(http_field(request, STR("Host")), '.', &label, &rest) &&
           str_cut(label, '-', &digits, id) && id->len == MACHINE_ID_LENGTH && str_is_word(*id, "") &&
           port_parse(digits, port, NULL) == 0;
}

PortToken port_token(const char *port_secret, uint16_t port, Str key) {
    PortToken token;
    STR_COPY(token.key, key);
    _wiped_ char *input = xasprintf("%u %s %s", port, token.key, port_secret);
    snprintf(token.text, sizeof(token.text), "%s.%s", token.key, sha256(str_from(input)).hex);
    return token;
}

bool port_token_check(Str given, const char *port_secret, uint16_t port, PortToken *ret) {
    Str key, digest;
    if (!str_cut(given, '.', &key, &digest))
        return false;
    PortToken token = port_token(port_secret, port, key);
    if (given.len != strlen(token.text) || CRYPTO_memcmp(given.ptr, token.text, given.len) != 0)
        return false;
    *ret = token;
    return true;
}

/* A browser sends the cookie for other sandboxes' pages too, as they are on the same site. */
static bool is_from_own_origin(const HttpHead *head) {
    Str origin = http_field(head, STR("Origin"));
    if (str_equal(http_field(head, STR("Sec-Fetch-Site")), STR("same-site")))
        return false;
    return !origin.ptr ||
           ((str_strip_prefix(&origin, STR("https://")) || str_strip_prefix(&origin, STR("http://"))) &&
            str_equal_nocase(origin, http_field(head, STR("Host"))));
}

TokenPlace port_find_token(const HttpHead *request, const char *port_secret, uint16_t port, PortToken *ret,
                           Buf *cookies) {
    _buf_ Buf linked = {};
    if (url_query_get(request->target, STR(PORT_TOKEN_NAME), &linked) &&
        port_token_check(buf_str(&linked), port_secret, port, ret))
        return TOKEN_IN_LINK;

    bool found = port_token_check(http_field(request, STR(PORT_TOKEN_FIELD)), port_secret, port, ret);
    for (size_t i = 0; i < request->n_fields; i++) {
        if (!str_equal_nocase(request->fields[i].name, STR("Cookie")))
            continue;
        for (Str rest = request->fields[i].value, pair; str_next(&rest, ';', &pair);) {
            pair = str_trim(pair);
            if (!str_strip_prefix(&pair, STR(PORT_TOKEN_NAME "=")))
                buf_printf(cookies, "%s%.*s", buf_len(cookies) ? "; " : "", (int)pair.len, pair.ptr);
            else if (!found && is_from_own_origin(request))
                found = port_token_check(pair, port_secret, port, ret);
        }
    }
    return found ? TOKEN_IN_HEAD : TOKEN_ABSENT;
}
