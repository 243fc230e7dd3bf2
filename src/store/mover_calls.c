#include "store/mover_calls.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/memfd.h"
#include "protocol/mover.h"
#include "protocol/rpc.h"

#define MAX_BYTES_UNDER_WAY (160 * MIB) /* a larger object goes alone */

/* The mover notices when a bucket stalls, but it cannot tell that of a mount. */
#define FOLDER_TIMEOUT (5 * MINUTE)
#define BUCKET_TIMEOUT (6 * HOUR)

enum {
    MAX_CONNECTIONS = 3 /* for one call, if the mover dies */
};

static struct {
    Lock queue;
    Cond changed;
    size_t count;
    uint64_t bytes;
} under_way;

typedef struct {
    bool is_taken;
    uint64_t bytes;
} Turn;

static int turn_take(Turn *turn, uint64_t bytes) {
    TRY(lock_acquire(&under_way.queue, NEVER));
    _locked_ Lock *held = &under_way.queue;
    while (under_way.count == MOVER_MAX_TRANSFERS ||
           (under_way.count > 0 && under_way.bytes + bytes > MAX_BYTES_UNDER_WAY))
        TRY(cond_wait(&under_way.changed, NEVER));
    under_way.count++;
    under_way.bytes += bytes;
    *turn = (Turn){true, bytes};
    return 0;
}

static void turn_end(Turn *turn) {
    under_way.count -= turn->is_taken;
    under_way.bytes -= turn->bytes;
    cond_broadcast(&under_way.changed);
}
#define _turn_ _cleanup_(turn_end)

/* Consumes `body`, and borrows `file`, which may be -1. Every call can safely be repeated. */
static int call(const StoreConfig *store, const char *name, json_t *body, int file, Message *reply,
                Error *err) {
    static const RpcProtocol protocol = {"the mover", .limit = MESSAGE_LARGE};
    json_auto_t *owned = body;
    for (unsigned tries = 1;; tries++) {
        int fd = unix_connect(AT_FDCWD, HOME_MOVER_SOCKET);
        _rpc_ Rpc *rpc = fd < 0 ? NULL : rpc_new(fd, &protocol, NULL);
        int copy = file < 0 ? -1 : fcntl(file, F_DUPFD_CLOEXEC, 0);
        if (file >= 0 && copy < 0)
            return fail_errno(err, "cannot use the store %s", store->location);
        int r = rpc_call(rpc, name, &(Message){json_incref(owned), {copy}, copy >= 0}, reply,
                         store->bucket ? BUCKET_TIMEOUT : FOLDER_TIMEOUT, err);
        if (r == -ETIMEDOUT)
            return fail(err, ERR_UNAVAILABLE, "the store %s does not answer; check it, and try again",
                        store->location);
        if (r >= 0 || r == -ECANCELED || rpc_is_open(rpc) || tries == MAX_CONNECTIONS)
            return r == -ENOTCONN ? ERR_UNAVAILABLE : r;
    }
}

static int put(const StoreConfig *store, const char *name, int file, bool may_create, Error *err) {
    return call(store, "put", json_pack("{ss, sb}", "name", name, "may_create", may_create), file, NULL, err);
}

int mover_put(const StoreConfig *store, const char *name, Str bytes, bool may_create, Error *err) {
    _turn_ Turn turn = {};
    TRY(turn_take(&turn, bytes.len));
    _close_ int file = memfd_create_readonly("object", bytes);
    if (file < 0)
        return fail_code(err, file, "cannot copy an object into memory");
    return put(store, name, file, may_create, err);
}

int mover_put_file(const StoreConfig *store, const char *name, int file, Error *err) {
    _turn_ Turn turn = {};
    TRY(turn_take(&turn, 0));
    return put(store, name, file, false, err);
}

int mover_fetch(const StoreConfig *store, const char *name, uint64_t offset, size_t length, Error *err) {
    _turn_ Turn turn = {};
    _message_ Message reply = {};
    TRY(turn_take(&turn, length));
    TRY(call(
        store, "get",
        json_pack("{ss, sI, sI}", "name", name, "offset", (json_int_t)offset, "length", (json_int_t)length),
        -1, &reply, err));
    int file = message_take_fd(&reply, 0);
    return file < 0 ? fail(err, -EIO, "cannot read what the mover has fetched: %s", error_text(file)) : file;
}

int mover_find(const StoreConfig *store, const char *name, Error *err) {
    close(TRY(mover_fetch(store, name, 0, 1, err)));
    return 0;
}

int mover_remove(const StoreConfig *store, const char *name, Error *err) {
    _turn_ Turn turn = {};
    TRY(turn_take(&turn, 0));
    return call(store, "remove", json_pack("{ss}", "name", name), -1, NULL, err);
}

int mover_list(const StoreConfig *store, Buf *page, Strv *names, Error *err) {
    _turn_ Turn turn = {};
    _message_ Message reply = {};
    TRY(turn_take(&turn, 0));
    TRY(call(store, "list", json_pack("{ss}", "page", buf_cstr(page)), -1, &reply, err));
    buf_clear(page);
    buf_append(page, str_from(json_text(reply.body, "next")));
    return json_to_strv(json_object_get(reply.body, "names"), "names", MESSAGE_LARGE, names, err);
}

int mover_sign(const StoreConfig *store, json_t *request, json_t **ret, Error *err) {
    _message_ Message reply = {};
    TRY(call(store, "sign", json_incref(request), -1, &reply, err));
    *ret = TAKE(reply.body);
    return 0;
}
