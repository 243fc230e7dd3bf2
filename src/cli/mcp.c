/* `airlock mcp`: serves MCP on stdio, with a sandbox that lasts as long as the MCP client that started us. */
#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/mcp_relay.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/common/session.h"
#include "cli/workspace.h"

typedef struct {
    const Args *args;
    char *id;
    WorkspaceUpload *workspace; /* until it has been sent */
    ApiClient lease;
    McpRelay relay;
    Session session; /* for its signals */
    bool has_ended;
    int result;
    Error *err;
} Service;

static void service_free(Service *service) {
    client_close(&service->lease);
    workspace_upload_free(service->workspace);
    free(service->id);
}

/* The first reason to end is the one that counts. */
static void end_service(Service *service, int result, const Error *why) {
    if (service->has_ended)
        return;
    service->has_ended = true;
    service->result = result < 0 ? fail(service->err, result, "%s", why->message) : 0;
    cond_broadcast(&service->session.changed);
}

static int find_sandbox(Service *service, json_t **ret, Error *err) {
    const Args *args = service->args;
    for (size_t i = 0; i < args->names.count; i++)
        if (!streq(args->names.items[i], "sandbox"))
            return fail(err, -EINVAL, "--%s is for a new sandbox; leave out either that or --sandbox",
                        args->names.items[i]);
    if (!*args_get(args, "sandbox"))
        return fail(err, -EINVAL, "--sandbox is empty; give an id or a name");
    _free_ char *path = api_path("/v1/sandboxes/{}", args_get(args, "sandbox"));
    TRY(client_connect(&service->lease, err));
    return client_call(&service->lease, "GET", path, NULL, ret, err);
}

/* A workspace holds work that must outlive a crash of the client. */
static bool is_leased(const Args *args) {
    return !args_get(args, "keep") && !args_get(args, "workspace");
}

/* Returns once the server has accepted the options, and leaves the rest of its answer to finish_sandbox(). */
static int begin_sandbox(Service *service, json_t **ret, Error *err) {
    json_auto_t *request = NULL;
    TRY(sandbox_request(service->args, &request, err));
    json_object_set_new(request, "leased", json_boolean(is_leased(service->args)));
    TRY(workspace_from_options(service->args, request, &service->workspace, err));
    TRY(client_connect(&service->lease, err));
    TRY(client_send_json(&service->lease, "POST", "/v1/sandboxes?follow", TAKE(request), err));
    return TRY(client_read_line(&service->lease, ret, err)) ? 0 : client_connection_lost(0, err);
}

static int finish_sandbox(Service *service, Error *err) {
    json_auto_t *rest = NULL;
    TRY(client_read_lines(&service->lease, &rest, err));
    print_warnings(json_array_get(rest, 0));
    return sandbox_fill(service->args, &service->workspace, service->id, err);
}

static void prepare_and_hold_sandbox(void *argument) {
    Service *service = argument;
    Error err = {};
    int r = finish_sandbox(service, &err);
    if (r < 0) {
        end_service(service, r, &err);
        return;
    }
    mcp_relay_set_ready(&service->relay);
    if (is_leased(service->args))
        sandbox_hold_lease(&service->lease, service->id);
    else if (args_get(service->args, "keep"))
        log_line("keeping the sandbox %s", service->id);
}

static void relay_messages(void *argument) {
    Service *service = argument;
    Error err = {};
    end_service(service, mcp_relay_run(&service->relay, &err), &err);
}

static int serve(void *argument, Error *err) {
    Service *service = argument;
    bool is_new = !args_get(service->args, "sandbox");
    json_auto_t *sandbox = NULL;
    TRY((is_new ? begin_sandbox : find_sandbox)(service, &sandbox, err));
    service->id = xstrdup(json_text(sandbox, "id"));
    service->relay = (McpRelay){
        .sandbox = service->id, .may_start_server = service->lease.is_background, .is_ready = !is_new};

    _group_ FiberGroup fibers = {};
    if (is_new)
        fiber_spawn(&fibers, prepare_and_hold_sandbox, service);
    fiber_spawn(&fibers, relay_messages, service);
    while (!service->has_ended && !service->session.interrupted)
        TRY(cond_wait(&service->session.changed, NEVER));
    return service->has_ended ? service->result : -EINTR;
}

static int mcp(const Args *args, Error *err) {
    _cleanup_(service_free) Service service = {.args = args, .lease = API_CLIENT_CLOSED, .err = err};
    int status = session_run_interruptible(&service.session, serve, &service, err);
    bool stays = args_get(args, "sandbox") || (args_get(args, "keep") && service.relay.is_ready);
    if (!stays && args_get(args, "workspace") && service.relay.is_ready &&
        workspace_may_have_changes(service.id)) {
        log_line("keeping the sandbox for its changes; see `airlock diff %s`", service.id);
        stays = true;
    }
    if (service.id && !stays)
        sandbox_discard(service.id);
    return status;
}

const CliCommand mcp_command = {
    .name = "mcp",
    .operands = "",
    .summary = "Serve MCP on stdin and stdout, with tools that run in a new sandbox",
    .example = "airlock mcp --allow group:packages --workspace .",
    .options = {SANDBOX_OPTIONS, env_options,
                (const Option[]){
                    {"keep", 0, NULL, "leave the sandbox running afterwards"},
                    {"sandbox", 0, "ID", "use an existing sandbox; cannot be combined with other options"},
                    {}}},
    .run = mcp,
};
