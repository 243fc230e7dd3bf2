#include "gateway/http/normalize.h"

#include "http/websocket.h"

static int check_authority(Str authority, DialTarget dialled, Error *err) {
    Host host;
    uint16_t port;
    /* Some clients leave out even an unusual port. */
    if (authority_parse(authority, dialled.port, &host, &port, NULL) < 0 || port != dialled.port ||
        !streq(host.name, dialled.host->name))
        return fail(err, -EACCES,
                    "the connection is to %s:%u but the request names %.*s; connect to that host",
                    dialled.host->name, dialled.port, STR_ARG(authority));
    return 0;
}

/* RFC 9112 §3.2 */
static int take_origin_form(HttpHead *request, DialTarget dialled, Error *err) {
    Str rest = request->target, authority, path;
    if (str_strip_prefix(&rest, dialled.is_tls ? STR("https://") : STR("http://"))) {
        request->target = str_cut(rest, '/', &authority, &path) ? str_skip(rest, authority.len) : STR("/");
        return check_authority(authority, dialled, err);
    }
    if (rest.ptr[0] == '/' || (str_equal(rest, STR("*")) && str_equal(request->method, STR("OPTIONS"))))
        return 0;
    return fail(err, -EACCES, "the request's target is not a path; send one that begins with /");
}

static void put_host_first(HttpHead *request, DialTarget dialled) {
    _buf_ Buf authority = {};
    buf_append(&authority, str_from(dialled.host->name));
    if (dialled.port != (dialled.is_tls ? 443 : 80)) {
        buf_append(&authority, STR(":"));
        buf_put_decimal(&authority, dialled.port);
    }
    http_set_field(request, STR("Host"), http_keep(request, buf_str(&authority)));
    HttpField host = request->fields[request->n_fields - 1];
    memmove(request->fields + 1, request->fields, (request->n_fields - 1) * sizeof(HttpField));
    request->fields[0] = host;
}

int request_normalize(HttpHead *request, DialTarget dialled, Error *err) {
    if (str_equal_nocase(request->method, STR("CONNECT")))
        return fail(err, -EACCES, "CONNECT would bypass the policy; connect directly, with no proxy set");
    if (http_field_count(request, STR("Host")) > 0)
        TRY(check_authority(http_field(request, STR("Host")), dialled, err));
    TRY(take_origin_form(request, dialled, err));

    bool wants_websocket = websocket_has_upgrade_fields(request) && str_equal(request->method, STR("GET")) &&
                           !request->is_http10 && request->framing != HTTP_CHUNKED && request->length == 0;
    bool takes_trailers = http_field_lists(request, STR("TE"), STR("trailers"));
    http_remove_hop_by_hop(request);
    put_host_first(request, dialled);
    if (takes_trailers)
        http_add_field(request, STR("TE"), STR("trailers"));
    if (wants_websocket)
        websocket_set_upgrade_fields(request);
    return wants_websocket;
}
