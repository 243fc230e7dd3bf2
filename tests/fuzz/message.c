/* What a gateway that has been taken over could send to the vault, the dialer or the server. */
#include "fuzz.h"

#include "base/fd.h"
#include "protocol/rpc.h"

static int echo(void *context, Message *request, Message *reply, Error *err) {
    assert(json_is_object(request->body));
    return fail(err, -EINVAL, "%s", json_text(request->body, "host"));
}

static void fuzz(Str input) {
    static const RpcMethod methods[] = {{"echo", echo}, {}};
    _close_pair_ int ends[2] = {-1, -1};
    if (unix_pair(ends) < 0 || unix_send(ends[0], str_head(input, 2 * MESSAGE_SMALL), NULL, 0, NEVER) < 0)
        abort();
    shutdown(ends[0], SHUT_WR);

    _message_ Message reply = {};
    if (rpc_serve_one(ends[1], &(RpcProtocol){.methods = methods, .limit = MESSAGE_SMALL}, NULL, NEVER) ==
            0 &&
        message_receive(ends[0], MESSAGE_LARGE, false, &reply, NEVER) < 0)
        abort();
}
