#include "sandbox/gateway_link.h"

#include "base/fd.h"
#include "base/log.h"
#include "node/audit_sealer.h"
#include "sandbox/approvals.h"
#include "sandbox/host_calls.h"
#include "store/sandboxes.h"

#define CONFIGURE_TIMEOUT (2 * MINUTE)
#define APPLY_TIMEOUT (1 * MINUTE)
#define QUIET_TIMEOUT (10 * SEC)
#define MIN_PAUSE (20 * MSEC)
#define MAX_PAUSE (5 * SEC)

typedef int (*PeerCall)(const char *name, Message *request, Message *reply, Error *err);

static json_t *terms_for(PeerCall peer, const Sandbox *sandbox) {
    json_t *terms = spec_terms(&sandbox->spec);
    json_t *body = peer == dialer_call
                       ? json_copy(terms)
                       : json_pack("{ss, sO*}", "tenant", sandbox->spec.tenant, "secrets",
                                   json_object_get(json_object_get(terms, "policy"), "secrets"));
    json_object_set_new(body, "sandbox", json_string(sandbox_id(sandbox)));
    return body;
}

/* Gives one end of a new socket to the peer, and returns the other. */
static int grant(PeerCall peer, const Sandbox *sandbox, Error *err) {
    _message_ Message request = {.body = terms_for(peer, sandbox)};
    _close_pair_ int ends[2] = {-1, -1};
    int r = unix_pair(ends);
    if (r < 0)
        return fail_code(err, r, "cannot link the gateway");
    message_add_fd(&request, fd_take(&ends[0]));
    TRY(peer("grant", &request, NULL, err));
    return fd_take(&ends[1]);
}

static void on_gateway_lost(void *sandbox) {
    cond_broadcast(&((Sandbox *)sandbox)->egress.changed);
}

/* Returns a socket. The launcher starts the gateway if it is not running. */
static int open_gateway(const Sandbox *sandbox, Error *err) {
    _message_ Message reply = {};
    TRY(launcher_call("gateway.open", &(Message){.body = json_pack("{ss}", "id", sandbox_id(sandbox))},
                      &reply, err));
    return message_take_fd(&reply, 0);
}

static int connect_gateway(Sandbox *sandbox, Rpc **ret, Error *err) {
    static const RpcMethod methods[] = {{"ask", approval_await}, {"withdraw", approval_withdraw}, {}};
    static const RpcProtocol protocol = {"the gateway", methods, APPROVAL_MAX_MESSAGE, .is_gateway = true,
                                         .on_close = on_gateway_lost};

    _message_ Message request = {};
    *ret = rpc_new(TRY(open_gateway(sandbox, err)), &protocol, sandbox);

    message_add_fd(&request, TRY(ledger_open_for_gateway(sandbox, err)));
    message_add_fd(&request, TRY(part_open(&sandbox->folder, PART_NAMES, err)));
    message_add_fd(&request, TRY(store_open_spending(&sandbox->folder, err)));
    message_add_fd(&request, TRY(part_open(&sandbox->folder, PART_COOKIES, err)));
    message_add_fd(&request, TRY(grant(vault_call, sandbox, err)));
    message_add_fd(&request, TRY(grant(dialer_call, sandbox, err)));
    request.body = json_incref(spec_terms(&sandbox->spec));
    TRY(rpc_call(*ret, "configure", &request, NULL, CONFIGURE_TIMEOUT, err));
    return ledger_gateway_has_log(sandbox, err);
}

/* If this fails, the gateway gets the new segment when it is next configured. */
static int renew_log(Sandbox *sandbox, Rpc *gateway, Error *err) {
    _message_ Message request = {};
    sandbox->egress.wants_log = false;
    message_add_fd(&request, TRY(ledger_open_for_gateway(sandbox, err)));
    TRY(rpc_call(gateway, "log", &request, NULL, CONFIGURE_TIMEOUT, err));
    return ledger_gateway_has_log(sandbox, err);
}

/* The gateway goes last, and uses only the secrets that its policy names. So until its turn, nothing passes
 * that either the old terms or the new ones forbid. */
static int update_gateway(Sandbox *sandbox, Rpc *gateway, Error *err) {
    TRY(dialer_call("grant.change", &(Message){.body = terms_for(dialer_call, sandbox)}, NULL, err));
    TRY(vault_call("grant.change", &(Message){.body = terms_for(vault_call, sandbox)}, NULL, err));
    return rpc_call(gateway, "policy", &(Message){.body = json_incref(spec_terms(&sandbox->spec))}, NULL,
                    CONFIGURE_TIMEOUT, err);
}

/* A gateway hangs up when it dies, and when it loses the vault or the dialer. */
static void attend_once(Sandbox *sandbox) {
    GatewayLink *egress = &sandbox->egress;
    _rpc_ Rpc *gateway = NULL;
    Error err = {};
    uint64_t changes = egress->changes;
    egress->wants_log = false;
    int r = connect_gateway(sandbox, &gateway, &err);
    if (!egress->tried) {
        egress->tried = true;
        egress->result = r;
        egress->why = err;
    }
    while (r >= 0 && rpc_is_open(gateway)) {
        egress->gateway = gateway;
        egress->applied = changes;
        cond_broadcast(&egress->changed);
        if (changes != egress->changes) {
            changes = egress->changes;
            r = update_gateway(sandbox, gateway, &err);
        } else {
            r = egress->wants_log ? renew_log(sandbox, gateway, &err) : cond_wait(&egress->changed, NEVER);
        }
    }
    egress->gateway = NULL;
    cond_broadcast(&egress->changed);
    if (r < 0 && r != -ECANCELED && r != -ESRCH)
        log_line("sandbox %s has no gateway for now: %s", sandbox_id(sandbox), err.message);
}

static void attend(void *sandbox) {
    usec_t pause = MIN_PAUSE;
    do {
        usec_t start = clock_now();
        attend_once(sandbox);
        pause = clock_now() - start > MAX_PAUSE ? MIN_PAUSE : MIN(2 * pause, MAX_PAUSE);
    } while (fiber_sleep(pause) == 0);
}

static void start_unconfigured(void *argument) {
    Sandbox *spare = argument;
    GatewayLink *egress = &spare->egress;
    _close_ int link = open_gateway(spare, &egress->why);
    egress->result = MIN(link, 0);
    egress->tried = true;
    cond_broadcast(&egress->changed);
}

void egress_start(Sandbox *sandbox) {
    sandbox->egress.tried = false;
    fiber_spawn(&sandbox->egress.fiber, sandbox->pool ? start_unconfigured : attend, sandbox);
}

int egress_await(GatewayLink *egress, Error *err) {
    while (!egress->tried)
        TRY(cond_wait(&egress->changed, NEVER));
    return egress->result < 0 ? fail(err, egress->result, "%s", egress->why.message) : 0;
}

void egress_stop(GatewayLink *egress) {
    fiber_group_stop(&egress->fiber);
}

int egress_apply_terms(Sandbox *sandbox, Error *err) {
    GatewayLink *egress = &sandbox->egress;
    uint64_t wanted = ++egress->changes;
    cond_broadcast(&egress->changed);
    for (usec_t deadline = after(APPLY_TIMEOUT); sandbox->has_jail && egress->applied < wanted;)
        if (cond_wait(&egress->changed, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "the policy is stored, but the gateway has not taken it yet; try again, or remove "
                        "the sandbox");
    return 0;
}

void egress_renew_log(GatewayLink *egress) {
    egress->wants_log = true;
    cond_broadcast(&egress->changed);
}

usec_t egress_quiet_for(GatewayLink *egress) {
    _message_ Message reply = {};
    rpc_call(egress->gateway, "quiet", &(Message){}, &reply, QUIET_TIMEOUT, NULL);
    return (usec_t)MAX(json_integer_value(json_object_get(reply.body, "microseconds")), 0);
}
