#include "sandbox/egress.h"

#include "base/fd.h"
#include "base/log.h"
#include "sandbox/peers.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

#define CONFIGURE_TIMEOUT (2 * MINUTE)
#define MIN_PAUSE (20 * MSEC)
#define MAX_PAUSE (5 * SEC)

typedef int (*PeerCall)(const char *name, Message *request, Message *reply, Error *err);

/* Gives one end of a new socket to the peer with `terms`, which it consumes, and returns the other. */
static int grant(PeerCall call, const char *id, json_t *terms, Error *err) {
    _message_ Message request = {.body = terms};
    json_object_set_new(terms, "sandbox", json_string(id));
    _close_pair_ int ends[2] = {-1, -1};
    int r = unix_pair(ends);
    if (r < 0)
        return fail_code(err, r, "cannot link the gateway");
    message_add_fd(&request, fd_take(&ends[0]));
    TRY(call("grant", &request, NULL, err));
    return fd_take(&ends[1]);
}

static int connect_gateway(const Sandbox *sandbox, Rpc **ret, Error *err) {
    static const RpcProtocol protocol = {.peer = "the gateway", .limit = MESSAGE_SMALL, .is_gateway = true};
    const SandboxSpec *spec = &sandbox->spec;
    const char *id = sandbox_id(sandbox);

    _message_ Message reply = {}, request = {.body = json_pack("{sO}", "policy", spec->policy)};
    TRY(launcher_call("gateway.open", &(Message){.body = json_pack("{ss}", "id", id)}, &reply, err));
    *ret = rpc_new(TRY(message_take_fd(&reply, 0)), &protocol, NULL);

    message_add_fd(&request, TRY(audit_log_open(id, err)));
    message_add_fd(&request, TRY(store_open_name_table(id, err)));
    message_add_fd(&request, TRY(grant(vault_call, id,
                                       json_pack("{ss, sO*}", "tenant", spec->tenant, "secrets",
                                                 json_object_get(spec->policy, "secrets")),
                                       err)));
    message_add_fd(&request, TRY(grant(dialer_call, id, json_copy(request.body), err)));
    return rpc_call(*ret, "configure", &request, NULL, CONFIGURE_TIMEOUT, err);
}

/* A gateway hangs up when it dies, and when it loses the vault or the dialer. */
static void attend_once(Egress *egress) {
    _rpc_ Rpc *gateway = NULL;
    Error err = {};
    int r = connect_gateway(egress->sandbox, &gateway, &err);
    if (!egress->tried) {
        egress->tried = true;
        egress->result = r;
        egress->why = err;
        cond_broadcast(&egress->changed);
    }
    if (r >= 0)
        rpc_wait_closed(gateway);
    else if (r != -ECANCELED && r != -ESRCH)
        log_line("sandbox %s has no gateway for now: %s", sandbox_id(egress->sandbox), err.message);
}

static void attend(void *egress) {
    usec_t pause = MIN_PAUSE;
    do {
        usec_t start = clock_now();
        attend_once(egress);
        pause = clock_now() - start > MAX_PAUSE ? MIN_PAUSE : MIN(2 * pause, MAX_PAUSE);
    } while (fiber_sleep(pause) == 0);
}

void egress_start(Egress *egress) {
    fiber_spawn(&egress->fiber, attend, egress);
}

int egress_await(Egress *egress, Error *err) {
    while (!egress->tried)
        TRY(cond_wait(&egress->changed, NEVER));
    return egress->result < 0 ? fail(err, egress->result, "%s", egress->why.message) : 0;
}

void egress_stop(Egress *egress) {
    fiber_group_stop(&egress->fiber);
}
