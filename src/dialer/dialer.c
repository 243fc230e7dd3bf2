#include "dialer/dialer.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "dialer/screen.h"
#include "policy/policy.h"
#include "wire/role.h"
#include "wire/rpc.h"

#define CONNECT_TIMEOUT (30 * SEC)
#define MIN_ATTEMPT (3 * SEC)

enum {
    MAX_SERVERS = 8
};

typedef struct {
    const EgressConfig *egress;
    FiberGroup grants;
} Dialer;

typedef struct {
    const EgressConfig *egress;
    Policy policy;
    int fd;
} Grant;

static int connect_to(const Address *address, uint16_t port, usec_t deadline) {
    struct sockaddr_storage target;
    socklen_t length = address_to_socket(address, port, &target);
    _close_ int fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&target, length) < 0 && errno != EINPROGRESS))
        return negative_errno();
    TRY(fd_wait(fd, POLLOUT, deadline));

    int problem;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof(problem)}) < 0)
        return negative_errno();
    tcp_tune(fd);
    return problem ? -problem : fd_take(&fd);
}

static int connect_to_any(const Addresses *addresses, uint16_t port) {
    int fd = -ENETUNREACH;
    for (size_t i = 0; i < addresses->count && fd < 0 && fd != -ECANCELED; i++)
        fd = connect_to(&addresses->items[i], port,
                        after(MAX(CONNECT_TIMEOUT / addresses->count, MIN_ATTEMPT)));
    return fd;
}

static int dial(void *context, Message *request, Message *reply, Error *err) {
    const Grant *grant = context;
    Host host;
    uint16_t port;
    TRY(authority_parse(str_from(json_text(request->body, "to")), 0, &host, &port, err));
    if (!policy_judge(&grant->policy, &host, port).rule)
        return policy_explain_denial(&host, port, err);

    Addresses addresses;
    TRY(resolve(grant->egress, &host, &addresses, err));
    TRY(screen_addresses(grant->egress, &host, &addresses, err));
    int fd = connect_to_any(&addresses, port);
    if (fd < 0)
        return fail(err, -EHOSTUNREACH, "cannot connect to %s:%u: %s", host.name, port, strerror(-fd));
    message_add_fd(reply, fd);
    return 0;
}

static void serve_grant(void *argument) {
    static const RpcMethod methods[] = {{"dial", dial}, {}};
    _free_ Grant *grant = argument;
    rpc_serve(grant->fd, &(RpcProtocol){"the gateway", methods, MESSAGE_SMALL}, grant);
    policy_free(&grant->policy);
}

static int grant_policy(void *context, Message *request, Message *reply, Error *err) {
    Dialer *dialer = context;
    _close_ int fd = TRY(message_take_fd(request, 0));
    Policy policy;
    TRY(policy_from_json(json_object_get(request->body, "policy"), &policy, err));

    Grant *grant = NEW(Grant);
    *grant = (Grant){dialer->egress, policy, fd_take(&fd)};
    fiber_spawn(&dialer->grants, serve_grant, grant);
    return 0;
}

static void serve_server(void *dialer, int fd) {
    static const RpcMethod methods[] = {{"grant", grant_policy}, {}};
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_LARGE}, dialer);
}

int dialer_main(const Config *config, Error *err) {
    Dialer dialer = {.egress = &config->egress};
    _group_ FiberGroup servers = {};
    role_ready();
    return socket_serve(ROLE_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &dialer);
}
