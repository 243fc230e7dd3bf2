#include "api/console/pages.h"

#include "api/forward.h"
#include "http/url.h"

static const struct {
    const char *suffix, *type;
} types[] = {
    {".css", "text/css; charset=utf-8"},
    {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".mjs", "text/javascript; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

/* With no Trusted Types policy allowed, no string can become markup or code, whatever a script does.
 * xterm.js needs inline styles, which can fetch nothing here. */
static const struct {
    const char *name, *value;
} security_fields[] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"Cache-Control", "no-cache"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-Frame-Options", "DENY"},
};

bool console_is_addressed(const HttpHead *request) {
    Str path = url_path(request->target);
    return str_equal(path, STR("/console")) || str_strip_prefix(&path, STR(CONSOLE_PATH));
}

static const char *type_of(Str name) {
    FOR_EACH(entry, types)
        if (str_strip_suffix(&name, str_from(entry->suffix)))
            return entry->type;
    return "text/plain; charset=utf-8";
}

static int send_file(Request *request, const WebFile *file) {
    _head_ HttpHead head = {.status = request->status = 200};
    FOR_EACH(field, security_fields)
        http_add_field(&head, str_from(field->name), str_from(field->value));
    http_add_field(&head, STR("Content-Type"), str_from(type_of(str_from(file->name))));
    http_add_field(&head, STR("Connection"), STR("close"));
    request->head.keep_alive = false;
    return http_send(&request->client->conn, &head, (Str){file->start, (size_t)(file->end - file->start)},
                     after(MINUTE));
}

/* Against DNS rebinding. Under TLS the certificate has vouched for the name already. */
static bool is_own_name(const Request *request) {
    const Client *client = request->client;
    const char *url = service_config(request->service)->url;
    Origin named;
    return (url && origin_parse(str_from(url), &named, NULL) == 0 &&
            origin_is_addressed(&named, &request->head)) ||
           client_has_tls(client) || host_is_address_or_localhost(&request->head) ||
           console_tokens_have_host(&client->server->console_tokens, &request->head);
}

int console_serve(Request *request, Error *err) {
    Str name = str_skip(url_path(request->head.target), strlen(CONSOLE_PATH));
    _free_ char *pin = console_host_pin(http_field(&request->head, STR("Host")));
    if (!is_own_name(request) && TRY(request_forward(request, pin, err)))
        return 0;
    if (!str_equal(request->head.method, STR("GET")))
        return fail(err, ERR_METHOD_NOT_ALLOWED, "the console's files do not take that method; use GET");
    if (!is_own_name(request))
        return fail(err, -EACCES,
                    "no console link was issued for this host name; run `airlock console` for a link");
    for (const WebFile *file = web_files; file->name; file++)
        if (str_equal(name.len ? name : STR("index.html"), str_from(file->name)))
            return send_file(request, file);
    return fail(err, -ENOENT, "the console has no such file; it is at " CONSOLE_PATH);
}
