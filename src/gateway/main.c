#include "gateway/main.h"

#include "base/fd.h"
#include "gateway/budget.h"
#include "gateway/dns/name_table.h"
#include "gateway/flow.h"
#include "protocol/startup.h"

#define VAULT_TIMEOUT (30 * SEC)
#define NOISE_PACE RATE_LIMIT(100, 2000)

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
    gateway->has_credentials = true;
    cond_broadcast(&gateway->changed);
    return passages_sweep(&gateway->passages);
}

/* Hanging up on the server makes it come back and configure us afresh. */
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
    return passages_sweep(&gateway->passages);
}

static int configure(void *context, Message *request, Message *reply, Error *err) {
    enum {
        AUDIT,
        NAMES,
        SPENT,
        COOKIES,
        VAULT,
        DIALER,
        N_FDS
    };
    Gateway *gateway = context;
    if (request->n_fds != N_FDS)
        return -EBADF;
    TRY(name_table_open(request->fds[NAMES], err));
    TRY(budget_open(gateway, request->fds[SPENT], err));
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

/* Once this is answered, nothing more goes to the former segment. */
static int continue_log(void *context, Message *request, Message *reply, Error *err) {
    int segment = TRY(message_take_fd(request, 0));
    replace_fd(&((Gateway *)context)->audit.fd, &segment);
    return 0;
}

/* For how long the guest has had no connection open. */
static int report_quiet(void *context, Message *request, Message *reply, Error *err) {
    const Passages *passages = &((Gateway *)context)->passages;
    usec_t quiet = LIST_EMPTY(&passages->list) ? clock_now() - passages->last_ended : 0;
    reply->body = json_pack("{sI}", "microseconds", (json_int_t)quiet);
    return 0;
}

static void serve_server(void *context, int fd) {
    Gateway *gateway = context;
    static const RpcMethod methods[] = {
        {"configure", configure}, {"policy", set_policy}, {"log", continue_log}, {"quiet", report_quiet}, {}};
    static const RpcProtocol protocol = {.peer = "the server", .methods = methods, .limit = MESSAGE_LARGE};
    gateway->server = rpc_new(fd, &protocol, gateway);
    gateway->server_fd = fd;
    rpc_wait_closed(gateway->server);
    gateway->is_configured = false;
    rpc_free(TAKE(gateway->server));
}

/* Cuts what a secret had opened when that secret expires. */
static void watch_expiries(void *argument) {
    Gateway *gateway = argument;
    for (;;) {
        usec_t now = clock_wall(), next = NEVER;
        for (size_t i = 0; i < gateway->credentials.count; i++)
            if (gateway->credentials.items[i].expires > now)
                next = MIN(next, gateway->credentials.items[i].expires);
        int r = cond_wait(&gateway->changed, next == NEVER ? NEVER : after(next - now));
        if (r == -ECANCELED || (r == -ETIMEDOUT && passages_sweep(&gateway->passages) < 0))
            return;
    }
}

static void serve_guest(void *argument) {
    Gateway *gateway = argument;
    while (!gateway->has_credentials)
        if (cond_wait(&gateway->changed, NEVER) < 0)
            return;

    _group_ FiberGroup helpers = {}, flows = {};
    fiber_spawn(&helpers, dns_serve_udp, gateway);
    fiber_spawn(&helpers, watch_expiries, gateway);
    socket_serve(STARTUP_FD_TCP, &flows, MAX_FLOWS, flow_serve, gateway);
}

int gateway_main(Error *err) {
    Gateway gateway = {.audit.fd = -1,
                       .names = -1,
                       .cookies.file = -1,
                       .cheap_events = NOISE_PACE,
                       .stream_vacancies = MAX_STREAMS};
    _group_ FiberGroup guest = {}, servers = {};
    fiber_spawn(&guest, serve_guest, &gateway);
    startup_ready();
    return socket_serve(STARTUP_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &gateway);
}
