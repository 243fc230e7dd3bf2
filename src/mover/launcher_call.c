#include "mover/launcher_call.h"

#include "base/home.h"
#include "protocol/rpc.h"

/* Shorter than the time after which the launcher drops a request, which would look as if it had ended. */
#define TIMEOUT (25 * SEC)

int ask_launcher(const char *call, json_t *body, Message *reply, Error *err) {
    static const RpcProtocol protocol = {"the launcher", .limit = 1 * MIB};
    int r = rpc_call_once(HOME_MOVER_REQUESTS_SOCKET, &protocol, call, &(Message){body}, reply, TIMEOUT, err);
    if (r == -ETIMEDOUT)
        return fail(err, ERR_UNAVAILABLE, "a file or folder that it needs does not answer; check the mounts");
    return r < 0 ? (r == -ECANCELED ? r : ERR_UNAVAILABLE) : reply->n_fds == 1 ? 0 : -EPROTO;
}
