#include "sandbox/gateway_link.h"

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "sandbox/approvals.h"
#include "sandbox/audit.h"
#include "sandbox/host_calls.h"
#include "sandbox/spans.h"
#include "store/sandboxes.h"
#include <unistd.h>

#define CONFIGURE_TIMEOUT (2 * MINUTE)
#define APPLY_TIMEOUT (1 * MINUTE)
#define IDLE_QUERY_TIMEOUT (10 * SEC)
#define MIN_BACKOFF (20 * MSEC)
#define MAX_BACKOFF (5 * SEC)

typedef int (*PeerCall)(const char *name, Message *request, Message *reply, Error *err);

/* The dialer is told where the sandbox may connect, and the vault only which secrets it may use. */
static json_t *grant_body(PeerCall peer, const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *body = peer == dialer_call ? effective_policy_to_json(spec->policy)
                                       : json_pack("{ss, so}", "tenant", spec->tenant, "secrets",
                                                   json_from_strv(&spec->policy->secrets));
    json_object_set_new(body, "sandbox", json_string(sandbox_id(sandbox)));
    return body;
}

/* Gives one end of a new socket to the peer, and returns the other. */
static int grant(PeerCall peer, const Sandbox *sandbox, Error *err) {
    _message_ Message request = {.body = grant_body(peer, sandbox)};
    _close_pair_ int ends[2] = {-1, -1};
    int r = unix_pair(ends);
    if (r < 0)
        return fail_code(err, r, "cannot create a socket for the gateway");
    message_add_fd(&request, fd_take(&ends[0]));
    TRY(peer("grant", &request, NULL, err));
    return fd_take(&ends[1]);
}

static void on_gateway_lost(void *sandbox) {
    cond_broadcast(&((Sandbox *)sandbox)->gateway.changed);
}

static int lease_budget(void *context, Message *request, Message *reply, Error *err) {
    Sandbox *sandbox = context;
    const json_t *body = request->body;
    if (!sandbox->host->fleet || json_u64(body, "item") >= BUDGET_COUNT)
        return -EINVAL;
    bool is_enough = TRY(sandbox->host->fleet->lease_budget(
        sandbox, (BudgetItem)json_u64(body, "item"), json_u64(body, "limit"), json_u64(body, "need"), err));
    reply->body = json_pack("{sb}", "is_enough", is_enough);
    return 0;
}

static int open_budget(const Sandbox *sandbox, Error *err) {
    _close_ int file = TRY(store_open_budget_usage(&sandbox->folder, err));
    if (sandbox->host->fleet && ftruncate(file, sizeof(LeasedBudget)) < 0)
        return fail_errno(err, "cannot make the sandbox's files in %s", home_path());
    return fd_take(&file);
}

static int open_node_lease(Error *err) {
    int file = open_at(AT_FDCWD, HOME_NODE_LEASE, O_RDONLY, 0);
    return file < 0 ? fail_code(err, file, "cannot read %s/" HOME_NODE_LEASE, home_path()) : file;
}

/* The launcher starts the gateway if it is not running. */
static int open_gateway(Sandbox *sandbox, Rpc **ret, Error *err) {
    static const RpcMethod methods[] = {
        {"ask", approval_await}, {"withdraw", approval_withdraw}, {"budget", lease_budget}, {}};
    static const RpcProtocol protocol = {"the gateway", methods, APPROVAL_MAX_MESSAGE, .is_gateway = true,
                                         .on_close = on_gateway_lost};
    _message_ Message reply = {};
    TRY(launcher_call("gateway.open", &(Message){.body = json_pack("{ss}", "id", sandbox_id(sandbox))},
                      &reply, err));
    *ret = rpc_new(TRY(message_take_fd(&reply, 0)), &protocol, sandbox);
    return 0;
}

static int connect_gateway(Sandbox *sandbox, Rpc **ret, Error *err) {
    _rpc_ Rpc *of_spare = TAKE(sandbox->gateway.unconfigured);
    if (of_spare && rpc_is_open(of_spare))
        *ret = TAKE(of_spare);
    else
        TRY(open_gateway(sandbox, ret, err));

    _message_ Message request = {};
    message_add_fd(&request, TRY(sandbox_audit_open_for_gateway(sandbox, err)));
    message_add_fd(&request, TRY(part_open(&sandbox->folder, PART_NAMES, err)));
    message_add_fd(&request, TRY(open_budget(sandbox, err)));
    message_add_fd(&request, TRY(part_open(&sandbox->folder, PART_COOKIES, err)));
    message_add_fd(&request, TRY(grant(vault_call, sandbox, err)));
    message_add_fd(&request, TRY(grant(dialer_call, sandbox, err)));
    if (sandbox->host->fleet)
        message_add_fd(&request, TRY(open_node_lease(err)));
    request.body = effective_policy_to_json(sandbox->spec.policy);
    TRY(rpc_call(*ret, "configure", &request, NULL, CONFIGURE_TIMEOUT, err));
    return sandbox_audit_advance(sandbox, err);
}

/* If this fails, the gateway gets the new segment when it is next configured. */
static int renew_log(Sandbox *sandbox, Rpc *gateway, Error *err) {
    _message_ Message request = {};
    sandbox->gateway.wants_log = false;
    message_add_fd(&request, TRY(sandbox_audit_open_for_gateway(sandbox, err)));
    TRY(rpc_call(gateway, "log", &request, NULL, CONFIGURE_TIMEOUT, err));
    return sandbox_audit_advance(sandbox, err);
}

/* The gateway goes last, and uses only the secrets that its policy names. So until its turn, nothing passes
 * that either the old policy or the new one forbids. */
static int update_gateway(Sandbox *sandbox, Rpc *gateway, Error *err) {
    TRY(dialer_call("grant.change", &(Message){.body = grant_body(dialer_call, sandbox)}, NULL, err));
    TRY(vault_call("grant.change", &(Message){.body = grant_body(vault_call, sandbox)}, NULL, err));
    return rpc_call(gateway, "policy", &(Message){.body = effective_policy_to_json(sandbox->spec.policy)},
                    NULL, CONFIGURE_TIMEOUT, err);
}

/* A gateway hangs up when it dies, and when it loses the vault or the dialer. */
static void serve_one_connection(Sandbox *sandbox) {
    GatewayLink *link = &sandbox->gateway;
    _rpc_ Rpc *gateway = NULL;
    Error err = {};
    uint64_t changes = link->policy_changes;
    link->wants_log = false;
    usec_t start = clock_now();
    int r = connect_gateway(sandbox, &gateway, &err);
    span_end(SPAN_GATEWAY, start);
    if (!link->has_tried) {
        link->has_tried = true;
        link->result = r;
        link->why = err;
    }
    while (r >= 0 && rpc_is_open(gateway)) {
        link->rpc = gateway;
        link->policies_applied = changes;
        cond_broadcast(&link->changed);
        if (changes != link->policy_changes) {
            changes = link->policy_changes;
            r = update_gateway(sandbox, gateway, &err);
        } else {
            r = link->wants_log ? renew_log(sandbox, gateway, &err) : cond_wait(&link->changed, NEVER);
        }
    }
    link->rpc = NULL;
    cond_broadcast(&link->changed);
    if (r < 0 && r != -ECANCELED && r != -ESRCH)
        log_line("sandbox %s has no gateway for now: %s", sandbox_id(sandbox), err.message);
}

static void stay_connected(void *sandbox) {
    usec_t backoff = MIN_BACKOFF;
    do {
        usec_t start = clock_now();
        serve_one_connection(sandbox);
        backoff = clock_now() - start > MAX_BACKOFF ? MIN_BACKOFF : MIN(2 * backoff, MAX_BACKOFF);
    } while (fiber_sleep(backoff) == 0);
}

static void start_unconfigured(void *argument) {
    Sandbox *spare = argument;
    GatewayLink *link = &spare->gateway;
    usec_t start = clock_now();
    link->result = open_gateway(spare, &link->unconfigured, &link->why);
    span_end(SPAN_GATEWAY, start);
    link->has_tried = true;
    cond_broadcast(&link->changed);
}

void gateway_link_start(Sandbox *sandbox) {
    sandbox->gateway.has_tried = false;
    fiber_spawn(&sandbox->gateway.fiber, sandbox->pool ? start_unconfigured : stay_connected, sandbox);
}

int gateway_link_await(GatewayLink *link, Error *err) {
    while (!link->has_tried)
        TRY(cond_wait(&link->changed, NEVER));
    return link->result < 0 ? fail(err, link->result, "%s", link->why.message) : 0;
}

void gateway_link_stop(GatewayLink *link) {
    fiber_group_stop(&link->fiber);
    rpc_free(TAKE(link->unconfigured));
}

int gateway_link_apply_policy(Sandbox *sandbox, Error *err) {
    GatewayLink *link = &sandbox->gateway;
    uint64_t wanted = ++link->policy_changes;
    cond_broadcast(&link->changed);
    for (usec_t deadline = after(APPLY_TIMEOUT); sandbox->has_jail && link->policies_applied < wanted;)
        if (cond_wait(&link->changed, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "the policy is stored, but the gateway has not taken it yet; try again, or remove "
                        "the sandbox");
    return 0;
}

void gateway_link_renew_log(GatewayLink *link) {
    link->wants_log = true;
    cond_broadcast(&link->changed);
}

usec_t gateway_link_idle_time(GatewayLink *link) {
    _message_ Message reply = {};
    rpc_call(link->rpc, "quiet", &(Message){}, &reply, IDLE_QUERY_TIMEOUT, NULL);
    return (usec_t)MAX(json_integer_value(json_object_get(reply.body, "microseconds")), 0);
}
