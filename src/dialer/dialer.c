#include "dialer/dialer.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/pace.h"
#include "dialer/screen.h"
#include "policy/policy.h"
#include "wire/grant.h"
#include "wire/role.h"
#include "wire/rpc.h"

#define CONNECT_TIMEOUT (30 * SEC)
#define MIN_ATTEMPT (3 * SEC)

/* Below the rate at which closed connections would use up the host's ports. */
#define DIAL_PACE PACE(250, 2000)

enum {
    MAX_SERVERS = 8
};

typedef struct {
    const EgressConfig *egress;
    uint16_t api_port;
    Grants grants;
    FiberGroup fibers;
} Dialer;

typedef struct {
    const Dialer *dialer;
    Policy policy;
    GrantLink link;
    Pace dials;
} Grant;

static int connect_to(const Address *address, uint16_t port, usec_t deadline) {
    struct sockaddr_storage target;
    socklen_t length = address_to_socket(address, port, &target);
    return tcp_connect((struct sockaddr *)&target, length, deadline);
}

static int connect_to_any(const Addresses *addresses, uint16_t port) {
    int fd = -ENETUNREACH;
    for (size_t i = 0; i < addresses->count && fd < 0 && fd != -ECANCELED; i++)
        fd = connect_to(&addresses->items[i], port,
                        after(MAX(CONNECT_TIMEOUT / addresses->count, MIN_ATTEMPT)));
    return fd;
}

static int dial(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host host;
    uint16_t port;
    TRY(authority_parse(str_from(json_text(request->body, "to")), 0, &host, &port, err));
    if (!policy_judge(&grant->policy, &host, port).rule)
        return policy_explain_denial(&host, port, err);

    Addresses addresses;
    TRY(pace_wait(&grant->dials));
    TRY(resolve(grant->dialer->egress, &host, &addresses, err));
    TRY(screen_addresses(grant->dialer->egress, &host, port == grant->dialer->api_port, &addresses, err));
    int fd = connect_to_any(&addresses, port);
    if (fd < 0)
        return fail(err, -EHOSTUNREACH, "cannot connect to %s:%u: %s", host.name, port, strerror(-fd));
    message_add_fd(reply, fd);
    return 0;
}

static void serve_grant(void *argument) {
    static const RpcMethod methods[] = {{"dial", dial}, {}};
    _free_ Grant *grant = argument;
    static const RpcProtocol protocol = {"the gateway", methods, MESSAGE_SMALL, .is_gateway = true};
    Rpc *gateway = rpc_new(grant->link.fd, &protocol, grant);
    rpc_wait_closed(gateway);
    grant_close(&grant->link);
    rpc_free(gateway);
    policy_free(&grant->policy);
}

static int grant_policy(void *context, Message *request, Message *reply, Error *err) {
    Dialer *dialer = context;
    _policy_ Policy policy = {};
    _free_ Grant *grant = NEW(Grant);
    TRY(policy_from_json(json_object_get(request->body, "policy"), &policy, err));
    *grant = (Grant){.dialer = dialer, .policy = policy, .dials = DIAL_PACE};
    TRY(grant_open(&dialer->grants, &grant->link, request));
    policy = (Policy){};
    fiber_spawn(&dialer->fibers, serve_grant, TAKE(grant));
    return 0;
}

static void serve_server(void *dialer, int fd) {
    static const RpcMethod methods[] = {{"grant", grant_policy}, {}};
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_LARGE}, dialer);
}

int dialer_main(const Config *config, uint16_t api_port, Error *err) {
    Dialer dialer = {.egress = &config->egress, .api_port = api_port};
    _group_ FiberGroup servers = {};
    role_ready();
    return socket_serve(ROLE_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &dialer);
}
