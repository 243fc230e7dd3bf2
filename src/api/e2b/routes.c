#include "api/e2b/routes.h"

#include "api/e2b/builds.h"
#include "api/e2b/conventions.h"
#include "api/e2b/monitoring.h"
#include "api/e2b/sandboxes.h"
#include "api/e2b/secrets.h"
#include "api/e2b/templates.h"
#include "api/e2b/volumes.h"
#include "api/router.h"
#include "http/url.h"
#include "protocol/api_key.h"

#define SANDBOX "/sandboxes/{id}"
#define TEMPLATE "/templates/{name}"
#define CONTENT "/volumecontent/{name}"

/* Each has the roles of its counterpart in /v1. */
static const Route routes[] = {
    {"POST", "/sandboxes", e2b_create_sandbox, MAY_USE},
    {"POST", "/v2/sandboxes", e2b_create_sandbox, MAY_USE},
    {"GET", "/v2/sandboxes", e2b_list_sandboxes, MAY_READ},
    {"GET", SANDBOX, e2b_get_sandbox, MAY_READ},
    {"DELETE", SANDBOX, e2b_kill_sandbox, MAY_USE},

    {"POST", SANDBOX "/connect", e2b_connect, MAY_USE},
    {"POST", "/v2" SANDBOX "/connect", e2b_connect, MAY_USE},
    {"POST", SANDBOX "/timeout", e2b_set_timeout, MAY_USE},
    {"POST", SANDBOX "/pause", e2b_pause, MAY_USE},
    {"POST", SANDBOX "/fork", e2b_fork, MAY_USE},
    {"PUT", SANDBOX "/network", e2b_set_network, MAY_USE},
    {"GET", SANDBOX "/logs", e2b_get_logs, MAY_READ},
    {"GET", SANDBOX "/metrics", e2b_get_metrics, MAY_READ},

    {"POST", SANDBOX "/snapshots", e2b_create_snapshot, MAY_MANAGE},
    {"GET", "/snapshots", e2b_list_snapshots, MAY_READ},

    {"POST", "/secrets", e2b_create_secret, MAY_MANAGE},
    {"GET", "/secrets", e2b_list_secrets, MAY_READ},
    {"GET", "/secrets/{id}", e2b_get_secret, MAY_READ},
    {"POST", "/secrets/{id}", e2b_update_secret, MAY_MANAGE},
    {"DELETE", "/secrets/{id}", e2b_remove_secret, MAY_MANAGE},

    {"POST", "/v3/templates", e2b_create_build, MAY_MANAGE},
    {"GET", TEMPLATE "/files/{hash}", e2b_get_upload_link, MAY_MANAGE},
    {"PUT", TEMPLATE "/files/{hash}", e2b_upload, MAY_ANYONE, ROUTE_STREAMS_BODY}, /* the link is signed */
    {"POST", "/v2" TEMPLATE "/builds/{id}", e2b_start_build, MAY_MANAGE},
    {"GET", TEMPLATE "/builds/{id}/status", e2b_get_build_status, MAY_MANAGE},

    {"GET", "/templates", e2b_list_templates, MAY_READ},
    {"GET", "/v2/templates", e2b_list_templates, MAY_READ},
    {"GET", "/v2" TEMPLATE, e2b_get_template, MAY_READ},
    {"GET", "/templates/aliases/{name}", e2b_get_template, MAY_READ},
    {"GET", TEMPLATE "/tags", e2b_list_tags, MAY_READ},
    {"POST", "/templates/tags", e2b_assign_tags, MAY_MANAGE},
    {"DELETE", "/templates/tags", e2b_remove_tags, MAY_MANAGE},
    {"PATCH", "/v2" TEMPLATE, e2b_publish_template, MAY_MANAGE},
    {"DELETE", TEMPLATE, e2b_remove_template, MAY_MANAGE},

    {"GET", "/volumes", e2b_list_volumes, MAY_READ},
    {"POST", "/volumes", e2b_create_volume, MAY_MANAGE},
    {"GET", "/volumes/{name}", e2b_get_volume, MAY_USE},
    {"DELETE", "/volumes/{name}", e2b_remove_volume, MAY_MANAGE},

    /* These check the volume's token themselves. */
    {"GET", CONTENT "/path", e2b_stat_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"PATCH", CONTENT "/path", e2b_change_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"DELETE", CONTENT "/path", e2b_remove_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"GET", CONTENT "/dir", e2b_list_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"POST", CONTENT "/dir", e2b_mkdir_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"GET", CONTENT "/file", e2b_read_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"PUT", CONTENT "/file", e2b_write_in_volume, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {},
};

/* Clients take a 409 to mean that the thing was done already, and carry on. */
static json_t *shape_error(unsigned *status, int result, const char *message) {
    if (*status == 409 && result != -EEXIST)
        *status = 400;
    return e2b_error_shape(
        status, result,
        result == ERR_UNAUTHENTICATED
            ? "the API key is missing, not valid or expired; `airlock e2b env` prints one for E2B_API_KEY"
            : message);
}

static void move_key(HttpHead *head, Str key) {
    _buf_ Buf field = {};
    bool is_respelled = str_strip_prefix(&key, STR(E2B_KEY_PREFIX));
    buf_printf(&field, "Bearer %s%.*s", is_respelled ? KEY_PREFIX : "", STR_ARG(key));
    http_set_field(head, STR("Authorization"), http_keep(head, buf_str(&field)));
}

static void move_volume_token(HttpHead *head) {
    Str token = http_field(head, STR("Authorization"));
    if (token.ptr)
        http_set_field(head, STR(VOLUME_TOKEN_FIELD), token);
    http_remove_field(head, STR("Authorization"));
}

const Route *e2b_select_routes(Request *request) {
    Str key = http_field(&request->head, STR("X-API-Key")), path = url_path(request->head.target);
    const Route *route;
    if (str_strip_prefix(&path, STR("/v1")))
        return NULL;
    bool is_for_content = str_strip_prefix(&path, STR("/volumecontent/"));
    if (!key.ptr && !is_for_content && router_find(request, routes, &route, NULL) < 0)
        return NULL;
    if (is_for_content)
        move_volume_token(&request->head);
    else if (key.ptr)
        move_key(&request->head, key);
    request->error_shape = shape_error;
    return routes;
}

/* The operator's wildcard certificate for the ports' host names also covers "api." in the same domain. */
static void put_url(Buf *out, const Server *server) {
    const Config *config = service_config(server->service);
    const char *domain = config->port_domain.name;
    if (server->tls && config->tls_key)
        buf_printf(out, "https://%s%s:%u", streq(domain, "localhost") ? "" : "api.", domain,
                   server_tcp_port());
    else
        server_put_url(out, server);
}

int e2b_get_address(Request *request, Error *err) {
    Server *server = request->client->server;
    TRY(server_listen_on_tcp(server, err));
    server->url_is_published = true;
    _buf_ Buf url = {};
    put_url(&url, server);
    return respond(request, 200, json_pack("{ss, so}", "url", buf_cstr(&url), "domain", e2b_domain(request)));
}
