/* Start-up, and the calls that a gateway answers.
 *
 * The server calls "configure" whenever it connects, and passes the policy and every descriptor that the
 * gateway needs. The vault then calls "secrets", and calls it again after each change. The guest's
 * connections are accepted only once both have happened. */
#include "gateway/main.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "gateway/budget.h"
#include "gateway/connection.h"
#include "gateway/dns/name_table.h"
#include "gateway/dns/server.h"
#include "gateway/gateway.h"
#include "protocol/startup.h"

#define VAULT_TIMEOUT (30 * SEC)
#define CHEAP_EVENT_RATE RATE_LIMIT(100, 2000)

enum {
    MAX_SERVERS = 1,
    MAX_FLOWS = 1024,
    MAX_STREAMS = 1024,
};

static int receive_secrets(void *context, Message *request, Message *reply, Error *err) {
    Gateway *gateway = context;
    gateway->has_credentials = false;
    TRY(credentials_load(&gateway->credentials, json_object_get(request->body, "secrets"), err));
    TRY(cookies_load(&gateway->cookies, json_text(request->body, "jar_key"), &gateway->credentials, err));
    if (!gateway->ssh_host_key && *json_text(request->body, "ssh_host_key"))
        gateway->ssh_host_key = xstrdup(json_text(request->body, "ssh_host_key"));
    gateway->has_credentials = true;
    cond_broadcast(&gateway->changed);
    expiry_timer_reschedule(&gateway->secret_expiry);
    return in_flight_recheck(&gateway->in_flight);
}

/* Called when the vault or the dialer disconnects. Dropping the server's connection makes the server
 * reconnect and send new sockets for both. */
static void on_link_lost(void *context) {
    Gateway *gateway = context;
    if (gateway->is_configured)
        shutdown(gateway->server_fd, SHUT_RDWR);
}

static void on_vault_lost(void *context) {
    ((Gateway *)context)->has_credentials = false;
    on_link_lost(context);
}

static const RpcProtocol vault_protocol = {
    .peer = "the vault",
    .methods = (const RpcMethod[]){{"secrets", receive_secrets}, {}},
    .limit = MESSAGE_LARGE,
    .on_close = on_vault_lost,
};

static const RpcProtocol dialer_protocol = {
    .peer = "the dialer", .limit = MESSAGE_SMALL, .on_close = on_link_lost};

static void replace_link(Rpc **link, int fd, const RpcProtocol *protocol, Gateway *gateway) {
    rpc_free(TAKE(*link));
    *link = rpc_new(fd, protocol, gateway);
}

static void replace_fd(int *slot, int *fd) {
    fd_close(slot);
    *slot = fd_take(fd);
}

static int set_policy(void *context, Message *request, Message *reply, Error *err) {
    Gateway *gateway = context;
    Policy policy;
    TRY(policy_load_stored(request->body, &policy, err));
    policy_free(&gateway->policy);
    gateway->policy = policy;
    cond_broadcast(&gateway->budget_changed);
    return in_flight_recheck(&gateway->in_flight);
}

static int configure(void *context, Message *request, Message *reply, Error *err) {
    enum {
        AUDIT,
        NAMES,
        SPENT,
        COOKIES,
        VAULT,
        DIALER,
        NODE_LEASE, /* only on a node of a fleet */
    };
    Gateway *gateway = context;
    if (request->n_fds < NODE_LEASE)
        return -EBADF;
    TRY(name_table_open(request->fds[NAMES], err));
    TRY(budget_open(gateway, request->fds[SPENT], request->n_fds > NODE_LEASE ? request->fds[NODE_LEASE] : -1,
                    err));
    TRY(set_policy(gateway, request, reply, err));
    replace_fd(&gateway->audit.fd, &request->fds[AUDIT]);
    replace_fd(&gateway->names, &request->fds[NAMES]);
    replace_fd(&gateway->cookies.file, &request->fds[COOKIES]);
    replace_link(&gateway->dialer, fd_take(&request->fds[DIALER]), &dialer_protocol, gateway);
    replace_link(&gateway->vault, fd_take(&request->fds[VAULT]), &vault_protocol, gateway);
    gateway->is_configured = true;

    int r = cond_wait(&gateway->changed, after(VAULT_TIMEOUT));
    return r < 0 ? fail_code(err, r, "the vault did not send the sandbox's secrets") : 0;
}

/* Once this call is answered, nothing more is written to the previous segment. */
static int switch_log_segment(void *context, Message *request, Message *reply, Error *err) {
    int segment = TRY(message_take_fd(request, 0));
    replace_fd(&((Gateway *)context)->audit.fd, &segment);
    return 0;
}

/* Reports how long the guest has had no connection open. */
static int report_idle_time(void *context, Message *request, Message *reply, Error *err) {
    const InFlightSet *in_flight = &((Gateway *)context)->in_flight;
    usec_t idle = LIST_EMPTY(&in_flight->list) ? clock_now() - in_flight->last_ended : 0;
    reply->body = json_pack("{sI}", "microseconds", (json_int_t)idle);
    return 0;
}

static void serve_server(void *context, int fd) {
    Gateway *gateway = context;
    static const RpcMethod methods[] = {{"configure", configure},
                                        {"policy", set_policy},
                                        {"log", switch_log_segment},
                                        {"quiet", report_idle_time},
                                        {}};
    static const RpcProtocol protocol = {.peer = "the server", .methods = methods, .limit = MESSAGE_LARGE};
    gateway->server = rpc_new(fd, &protocol, gateway);
    gateway->server_fd = fd;
    rpc_wait_closed(gateway->server);
    gateway->is_configured = false;
    rpc_free(TAKE(gateway->server));
}

/* When a secret expires, cancels the requests that are using it. */
static usec_t expire_secrets(void *context, usec_t now) {
    Gateway *gateway = context;
    usec_t next = NEVER;
    bool has_expired = false;
    FOR_EACH_OF(credential, gateway->credentials.items, gateway->credentials.count) {
        if (credential->expires > now)
            next = MIN(next, credential->expires);
        else
            has_expired |= credential->expires > gateway->expiry_checked;
    }
    gateway->expiry_checked = now;
    if (has_expired)
        in_flight_recheck(&gateway->in_flight);
    return next;
}

static void serve_guest(void *argument) {
    Gateway *gateway = argument;
    while (!gateway->has_credentials)
        if (cond_wait(&gateway->changed, NEVER) < 0)
            return;

    _group_ FiberGroup background = {}, flows = {};
    fiber_spawn(&background, dns_serve_udp, gateway);
    if (gateway->node_lease)
        fiber_spawn(&background, budget_keep_leased, gateway);
    expiry_timer_start(&gateway->secret_expiry, &background, expire_secrets, gateway);
    socket_serve(STARTUP_FD_TCP, &flows, MAX_FLOWS, connection_serve, gateway);
}

int gateway_main(Error *err) {
    Gateway gateway = {.audit.fd = -1,
                       .names = -1,
                       .cookies.file = -1,
                       .cheap_events = CHEAP_EVENT_RATE,
                       .free_streams = MAX_STREAMS};
    _group_ FiberGroup guest = {}, servers = {};
    fiber_spawn(&guest, serve_guest, &gateway);
    startup_ready();
    return socket_serve(STARTUP_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &gateway);
}
