#include "dialer/dialer.h"

#include "async/rate_limit.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "config/membership.h"
#include "crypto/primitives.h"
#include "outbound/connect.h"
#include "outbound/records.h"
#include "policy/verdict.h"
#include "protocol/grant.h"
#include "protocol/rpc.h"
#include "protocol/startup.h"

/* Below the rate at which closed connections would use up the host's ports. */
#define DIAL_RATE RATE_LIMIT(250, 2000)

/* All sandboxes share the host's name server, and a cloud limits what one host may ask it. */
#define LOOKUP_RATE RATE_LIMIT(20, 200)

enum {
    MAX_SERVERS = 8
};

typedef struct {
    const Config *config;
    const EgressConfig *egress;
    uint16_t api_port;
    const WebUrl *store;
    bool is_node;
    FleetAddresses fleet;
    struct stat fleet_file; /* that those were read from */
    Grants grants;
    FiberGroup fibers;
} Dialer;

typedef struct {
    GrantLink link; /* first */
    Dialer *dialer;
    Policy policy;
    RateLimit dials, lookups;
} Grant;

/* The uplink replaces the file whenever the fleet has changed. */
static int refresh_fleet_addresses(Dialer *dialer, Error *err) {
    struct stat status = {};
    if (stat(HOME_FLEET_ADDRESSES, &status) == 0 && is_same_inode(&dialer->fleet_file, &status) &&
        memcmp(&status.st_mtim, &dialer->fleet_file.st_mtim, sizeof(status.st_mtim)) == 0)
        return 0;
    _buf_ Buf text = {};
    json_auto_t *record = NULL;
    if (read_file(AT_FDCWD, HOME_FLEET_ADDRESSES, MESSAGE_LARGE, &text) < 0 ||
        json_parse_object(buf_str(&text), &record, NULL) < 0)
        return fail(err, -EHOSTUNREACH, "the node does not know the addresses of its fleet yet; try again");

    dialer->fleet.count = 0;
    dialer->fleet_file = status;
    fleet_addresses_add_all(&dialer->fleet, json_object_get(record, "closed"));
    return 0;
}

static int dial(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host host;
    PolicyQuery attempt = {&host};
    TRY(authority_parse(str_from(json_text(request->body, "to")), 0, &host, &attempt.port, err));
    TRY(rate_limit_wait(&grant->dials));
    Verdict verdict = policy_judge(&grant->policy, &attempt);
    if (verdict.action == ACTION_DENY)
        return verdict_explain(&verdict, &attempt, NULL, err);

    _cleanup_(fleet_addresses_free) FleetAddresses fleet = {};
    TRY(grant->dialer->is_node ? refresh_fleet_addresses(grant->dialer, err) : 0);
    fleet_addresses_select(&grant->dialer->fleet, attempt.port, &fleet);

    AddressText address;
    const Outbound outbound = {grant->dialer->egress, grant->dialer->api_port, &grant->policy,
                               grant->dialer->store, &fleet};
    message_add_fd(reply, TRY(outbound_connect(&outbound, &host, attempt.port, &address, err)));
    reply->body = json_pack("{ss}", "address", address.text);
    return 0;
}

static int check_lookups_available(void *context, Message *request, Message *reply, Error *err) {
    const Grant *grant = context;
    if (grant->dialer->egress->proxy.port)
        return fail(err, -EACCES,
                    "SRV, TXT and MX records are not looked up behind a company proxy, as the query would "
                    "bypass it; give the client its hosts by name");
    return 0;
}

static int look_up(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host name;
    uint64_t type = (uint64_t)json_integer_value(json_object_get(request->body, "type"));
    TRY(host_parse(json_str(json_object_get(request->body, "name")), &name, err));
    if (!record_type_name(type))
        return fail(err, -EINVAL, "only SRV, TXT and MX records are looked up");
    TRY(check_lookups_available(grant, request, reply, err));

    /* The wait comes first, so that the policy cannot change between the check and the query. */
    _buf_ Buf records = {}, text = {};
    TRY(rate_limit_wait(&grant->lookups));
    TRY(policy_check_lookup(&grant->policy, &name, (RecordType)type, &(const Rule *){NULL}, err));
    TRY(records_look_up(grant->dialer->egress, &name, (RecordType)type, &records, err));
    base64_encode(&text, buf_str(&records));
    reply->body = json_pack("{ss}", "records", buf_cstr(&text));
    return 0;
}

static void serve_grant(void *argument) {
    static const RpcMethod methods[] = {
        {"dial", dial}, {"lookup", look_up}, {"lookup.available", check_lookups_available}, {}};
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
    TRY(policy_load_stored(request->body, &policy, err));
    *grant = (Grant){.dialer = dialer, .policy = policy, .dials = DIAL_RATE, .lookups = LOOKUP_RATE};
    TRY(grant_open(&dialer->grants, &grant->link, request));
    policy = (Policy){};
    fiber_spawn(&dialer->fibers, serve_grant, TAKE(grant));
    return 0;
}

static int change_grant(void *context, Message *request, Message *reply, Error *err) {
    GrantLink *link;
    Policy policy;
    TRY(grant_find(&((Dialer *)context)->grants, request, &link, err));
    TRY(policy_load_stored(request->body, &policy, err));
    policy_free(&((Grant *)link)->policy);
    ((Grant *)link)->policy = policy;
    return 0;
}

static bool is_server_of(const char *url, const Host *host, uint16_t port) {
    WebUrl parsed;
    return url && url_parse_web(str_from(url), &parsed, NULL) >= 0 && streq(parsed.host.name, host->name) &&
           parsed.port == port;
}

/* For the server's own requests. The collector and the issuer in config.yaml may be at closed addresses. */
static int dial_for_server(void *context, Message *request, Message *reply, Error *err) {
    const Dialer *dialer = context;
    const Config *config = dialer->config;
    Host host;
    uint16_t port;
    TRY(authority_parse(str_from(json_text(request->body, "to")), 0, &host, &port, err));
    TRY(dialer->is_node ? -EACCES : 0);
    bool is_operators =
        json_flag(request->body, "is_operators") &&
        (is_server_of(config->otlp.endpoint, &host, port) || is_server_of(config->sso.issuer, &host, port));
    const Outbound outbound = {dialer->egress, dialer->api_port, .store = dialer->store};
    message_add_fd(reply,
                   TRY(is_operators ? outbound_connect_for_operator(dialer->egress, &host, port, err)
                                    : outbound_connect(&outbound, &host, port, &(AddressText){}, err)));
    return 0;
}

static void serve_server(void *dialer, int fd) {
    static const RpcMethod methods[] = {
        {"grant", grant_policy}, {"grant.change", change_grant}, {"dial", dial_for_server}, {}};
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_LARGE}, dialer);
}

int dialer_main(const Config *config, uint16_t api_port, const char *store_endpoint, Error *err) {
    WebUrl store;
    if (store_endpoint)
        TRY(url_parse_web(str_from(store_endpoint), &store, err));
    Dialer dialer = {.config = config,
                     .egress = &config->egress,
                     .api_port = api_port,
                     .store = store_endpoint ? &store : NULL,
                     .is_node = home_is_node()};
    _group_ FiberGroup servers = {};
    startup_ready();
    return socket_serve(STARTUP_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &dialer);
}
