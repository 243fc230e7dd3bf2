#include "mover/main.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "base/memfd.h"
#include "mover/backend.h"
#include "protocol/mover.h"
#include "protocol/rpc.h"
#include "protocol/startup.h"

typedef struct {
    const Config *config;
    const Backend *backend;
} Mover;

static int conclude(const Mover *mover, int result, Error *err) {
    if (result >= 0)
        return 0;
    if (!err->message[0])
        error_format(err, "%s", error_text(result));
    return fail_context(err, ERR_UNAVAILABLE, "cannot use the store %s", mover->config->store.location);
}

static bool is_name(const char *name) {
    return str_is_word(str_from(name), "-") && strlen(name) <= MOVER_MAX_NAME;
}

static int put(void *context, Message *request, Message *reply, Error *err) {
    const Mover *mover = context;
    const char *name = json_text(request->body, "name");
    bool may_create = json_is_true(json_object_get(request->body, "may_create"));
    _cleanup_(mapping_free) Str bytes = {};
    TRY(is_name(name) && request->n_fds == 1 ? memfd_map(request->fds[0], &bytes) : -EINVAL);
    return conclude(mover, mover->backend->put(mover->config, name, bytes, may_create, err), err);
}

static int get(void *context, Message *request, Message *reply, Error *err) {
    const Mover *mover = context;
    const char *name = json_text(request->body, "name");
    Download download = {(uint64_t)json_integer_value(json_object_get(request->body, "offset")),
                         (uint64_t)json_integer_value(json_object_get(request->body, "length")), -1};
    if (!is_name(name) || download.offset > MOVER_MAX_SIZE || download.length == 0 ||
        download.length > MOVER_MAX_SIZE - download.offset)
        return -EINVAL;
    if ((download.file = memfd_create("object", MFD_CLOEXEC)) < 0)
        return conclude(mover, negative_errno(), err);
    message_add_fd(reply, download.file);
    int r = mover->backend->get(mover->config, name, &download, err);
    return r == -ENODATA ? r : conclude(mover, r, err);
}

static int remove_object(void *context, Message *request, Message *reply, Error *err) {
    const Mover *mover = context;
    const char *name = json_text(request->body, "name");
    return is_name(name) ? conclude(mover, mover->backend->remove(mover->config, name, err), err) : -EINVAL;
}

static int list(void *context, Message *request, Message *reply, Error *err) {
    const Mover *mover = context;
    _strv_ Strv found = {}, names = {};
    _buf_ Buf next = {};
    TRY(conclude(mover,
                 mover->backend->list(mover->config, json_text(request->body, "page"), &found, &next, err),
                 err));
    for (size_t i = 0; i < found.count; i++)
        if (is_name(found.items[i]))
            STRV_ADD(&names, found.items[i]);
    reply->body = json_pack("{so, so}", "names", json_from_strv(&names), "next", json_lossy(buf_str(&next)));
    return 0;
}

static int sign(void *context, Message *request, Message *reply, Error *err) {
    const Mover *mover = context;
    const char *method = json_text(request->body, "method"), *name = json_text(request->body, "name");
    const Download download = {json_u64(request->body, "offset"), json_u64(request->body, "length"), -1};
    Str checksum = str_from(json_text(request->body, "checksum"));
    bool is_put = streq(method, "PUT") && str_is_word(checksum, "+/="),
         is_get = streq(method, "GET") && download.length > 0 && checksum.len == 0;
    if (!is_name(name) || mover->backend != &bucket_backend || (!is_put && !is_get))
        return -EINVAL;
    return conclude(
        mover,
        bucket_sign(mover->config, method, name, is_get ? &download : NULL, checksum, &reply->body, err),
        err);
}

static void serve_server(void *mover, int fd) {
    static const RpcMethod methods[] = {{"put", put},   {"get", get},   {"remove", remove_object},
                                        {"list", list}, {"sign", sign}, {}};
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_SMALL}, mover);
}

int mover_main(const Config *config, Error *err) {
    Mover mover = {config, config->store.bucket ? &bucket_backend : &folder_backend};
    _group_ FiberGroup calls = {};
    startup_ready();

    /* A cancelled call may take a moment to end, and its successor should not wait for that. */
    return socket_serve(STARTUP_FD_LISTENER, &calls, (size_t)2 * MOVER_MAX_TRANSFERS, serve_server, &mover);
}
