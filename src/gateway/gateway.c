#include "gateway/gateway.h"

#include "base/fd.h"
#include "gateway/names.h"
#include "wire/role.h"

#define VAULT_TIMEOUT (30 * SEC)
#define NOISE_PACE PACE(100, 2000)

enum {
    MAX_SERVERS = 1,
    MAX_FLOWS = 1024,
};

static int receive_secrets(void *context, Message *request, Message *reply, Error *err) {
    Gateway *gateway = context;
    TRY(credentials_load(&gateway->credentials, json_object_get(request->body, "secrets"), err));
    gateway->has_credentials = true;
    cond_broadcast(&gateway->changed);
    return 0;
}

/* Hanging up on the server makes it come back and configure us afresh. */
static void on_link_lost(void *context) {
    Gateway *gateway = context;
    if (gateway->is_configured)
        shutdown(gateway->server, SHUT_RDWR);
}

static void on_vault_lost(void *context) {
    credentials_forget_values(&((Gateway *)context)->credentials);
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

static int configure(void *context, Message *request, Message *reply, Error *err) {
    enum {
        AUDIT,
        NAMES,
        VAULT,
        DIALER,
        N_FDS
    };
    Gateway *gateway = context;
    if (request->n_fds != N_FDS)
        return -EBADF;
    TRY(names_open(request->fds[NAMES], err));

    Policy policy;
    TRY(policy_from_json(json_object_get(request->body, "policy"), &policy, err));
    policy_free(&gateway->policy);
    gateway->policy = policy;
    replace_fd(&gateway->audit, &request->fds[AUDIT]);
    replace_fd(&gateway->names, &request->fds[NAMES]);
    replace_link(&gateway->dialer, fd_take(&request->fds[DIALER]), &dialer_protocol, gateway);
    replace_link(&gateway->vault, fd_take(&request->fds[VAULT]), &vault_protocol, gateway);
    gateway->is_configured = true;

    int r = cond_wait(&gateway->changed, after(VAULT_TIMEOUT));
    return r < 0 ? fail_code(err, r, "the vault did not send the sandbox's secrets") : 0;
}

static void serve_server(void *context, int fd) {
    Gateway *gateway = context;
    static const RpcMethod methods[] = {{"configure", configure}, {}};
    static const RpcProtocol protocol = {.peer = "the server", .methods = methods, .limit = MESSAGE_LARGE};
    _rpc_ Rpc *server = rpc_new(fd, &protocol, gateway);
    gateway->server = fd;
    rpc_wait_closed(server);
    gateway->is_configured = false;
}

static void serve_guest(void *argument) {
    Gateway *gateway = argument;
    while (!gateway->has_credentials)
        if (cond_wait(&gateway->changed, NEVER) < 0)
            return;

    _group_ FiberGroup resolver = {}, flows = {};
    fiber_spawn(&resolver, resolver_serve_udp, gateway);
    socket_serve(ROLE_FD_TCP, &flows, MAX_FLOWS, flow_serve, gateway);
}

int gateway_main(Error *err) {
    Gateway gateway = {.audit = -1, .names = -1, .noise = NOISE_PACE};
    _group_ FiberGroup guest = {}, servers = {};
    fiber_spawn(&guest, serve_guest, &gateway);
    role_ready();
    return socket_serve(ROLE_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &gateway);
}
