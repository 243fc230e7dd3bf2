#include "api/console/origin.h"

#include <stdio.h>

#include "api/port_token.h"
#include "policy/address.h"

static bool names_a_guests_port(Str authority) {
    _head_ HttpHead head = {};
    http_add_field(&head, STR("Host"), authority);
    return port_parse_host(&head, &(uint16_t){0}, &(Str){});
}

int origin_parse(Str url, Origin *ret, Error *err) {
    bool is_tls = str_strip_prefix(&url, STR("https://"));
    bool has_scheme = is_tls || str_strip_prefix(&url, STR("http://"));
    str_strip_suffix(&url, STR("/"));
    str_strip_suffix(&url, is_tls ? STR(":443") : STR(":80"));
    if (!has_scheme || !str_is_word(url, "-_.:[]") || url.len >= sizeof(ret->text) - strlen("https://"))
        return fail(err, -EINVAL,
                    "the console's URL is malformed; write it like https://airlock.example.com:7447");
    if (names_a_guests_port(url))
        return fail(err, -EINVAL, "that URL leads to a guest's port; give the server's own");

    snprintf(ret->text, sizeof(ret->text), "%s://%.*s", is_tls ? "https" : "http", (int)url.len, url.ptr);
    for (char *c = ret->text; *c; c++)
        *c = to_lower(*c);
    return 0;
}

bool origin_is_addressed(const Origin *origin, const HttpHead *request) {
    return str_equal_nocase(http_field(request, STR("Host")), str_from(strrchr(origin->text, '/') + 1));
}

bool origin_is_sender(const Origin *origin, const HttpHead *request) {
    Str sender = http_field(request, STR("Origin")), site = http_field(request, STR("Sec-Fetch-Site"));
    return origin_is_addressed(origin, request) &&
           (!sender.ptr || str_equal(sender, str_from(origin->text))) &&
           (!site.ptr || str_equal(site, STR("same-origin")));
}

bool host_is_address_or_localhost(const HttpHead *request) {
    Str authority = http_field(request, STR("Host")), host, port;
    bool is_bracketed = str_strip_prefix(&authority, STR("["));
    str_cut(authority, is_bracketed ? ']' : ':', &host, &port);
    return str_equal_nocase(host, STR("localhost")) || address_parse(host, &(Address){}) == 0;
}
