#include "sandbox/host_calls.h"

#include <fcntl.h>

#include "base/home.h"

#define CALL_TIMEOUT (5 * MINUTE)

typedef struct {
    const char *path;
    RpcProtocol protocol;
    Rpc *rpc;
} HostProcess;

static HostProcess vault = {HOME_VAULT_SOCKET, {.peer = "the vault", .limit = MESSAGE_LARGE}, NULL};
static HostProcess dialer = {HOME_DIALER_SOCKET, {.peer = "the dialer", .limit = MESSAGE_SMALL}, NULL};

static int call(HostProcess *peer, const char *name, Message *request, Message *reply, Error *err) {
    _rpc_ Rpc *dead = NULL;
    if (!rpc_is_open(peer->rpc)) {
        int fd = unix_connect(AT_FDCWD, peer->path);
        dead = peer->rpc;
        peer->rpc = fd < 0 ? NULL : rpc_new(fd, &peer->protocol, NULL);
    }
    return rpc_call(peer->rpc, name, request, reply, CALL_TIMEOUT, err);
}

/* The launcher takes one request on each connection. */
int launcher_call(const char *name, Message *request, Message *reply, Error *err) {
    static const RpcProtocol protocol = {.peer = "the launcher", .limit = MESSAGE_LARGE};
    return rpc_call_once(HOME_LAUNCHER_SOCKET, &protocol, name, request, reply, CALL_TIMEOUT, err);
}

int vault_call(const char *name, Message *request, Message *reply, Error *err) {
    return call(&vault, name, request, reply, err);
}

int vault_ask(const char *method, const char *tenant, const char *name, json_t *more, json_t **ret,
              Error *err) {
    _message_ Message request = {.body = json_pack("{ss, ss*}", "tenant", tenant, "name", name)}, reply = {};
    if (more)
        json_object_update_new(request.body, more);
    TRY(vault_call(method, &request, &reply, err));
    if (ret)
        *ret = TAKE(reply.body);
    return 0;
}

int dialer_call(const char *name, Message *request, Message *reply, Error *err) {
    return call(&dialer, name, request, reply, err);
}

void host_calls_close(void) {
    rpc_free(TAKE(vault.rpc));
    rpc_free(TAKE(dialer.rpc));
}
