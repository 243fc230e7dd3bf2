#include "launcher/mover_requests.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/memfd.h"
#include "launcher/aws_settings.h"
#include "launcher/prepare_home.h"
#include "launcher/uids.h"
#include "protocol/mover.h"
#include "protocol/rpc.h"

#define REQUEST_TIMEOUT (30 * SEC)

static int get_settings(void *context, Message *request, Message *reply, Error *err) {
    const Config *config = context;
    json_auto_t *settings = NULL, *source = NULL;
    TRY(config->store.bucket ? 0 : -EOPNOTSUPP);
    TRY(aws_settings_find(&config->store, &settings, err));
    TRY(aws_source_find(&source, err));
    const char *bundle = json_string_value(json_object_get(settings, "ca_bundle"));
    message_add_fd(reply, TRY(trusted_roots_load(&config->egress, bundle, err)));
    reply->body = json_pack("{sO, sO}", "settings", settings, "source", source);
    return 0;
}

static int get_roots(void *context, Message *request, Message *reply, Error *err) {
    message_add_fd(reply, TRY(trusted_roots_load(&((const Config *)context)->egress, NULL, err)));
    return 0;
}

static int enter(int parent, const char *name, bool may_create, mode_t mode) {
    if (may_create) {
        TRY(make_folder(parent, name, mode));
        TRY(fsync(parent) < 0 ? negative_errno() : 0);
    }
    return open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
}

/* Each home's mover has another uid, and a network filesystem may refuse chown. So the inner folder is open
 * to all, and the outer one keeps out everyone who is not handed the inner. */
static int open_objects(const char *location, bool may_create) {
    umask(0);
    if (may_create)
        TRY(make_folder(AT_FDCWD, location, 0700));
    _close_ int top = TRY(open_folder(AT_FDCWD, location));
    _close_ int outer = TRY(enter(top, STORE_OUTER_FOLDER, may_create, 0700));
    _close_ int inner = TRY(enter(outer, STORE_INNER_FOLDER, may_create, 0777));

    /* A copy of a store may have come with other modes. A filesystem without modes refuses both. */
    struct stat status;
    if (fstat(outer, &status) == 0 && ((status.st_mode & 077) == 0 || fchmod(outer, 0700) == 0) &&
        fstat(inner, &status) == 0 && (status.st_mode & ALLPERMS) != 0777)
        fchmod(inner, 0777);
    return fd_take(&inner);
}

static int get_folder(void *context, Message *request, Message *reply, Error *err) {
    const StoreConfig *store = &((const Config *)context)->store;
    bool may_create = json_is_true(json_object_get(request->body, "may_create"));
    TRY(store->location && !store->bucket ? 0 : -EOPNOTSUPP);
    int fd = open_objects(store->location, may_create);
    if (fd == -ENOENT)
        return fail(err, fd, "%s; mount its disk, or correct `store` in config.yaml",
                    may_create ? "the folder above it is missing"
                               : "its folder " STORE_OUTER_FOLDER "/" STORE_INNER_FOLDER " is missing");
    if (fd < 0)
        return fail_code(err, fd, "cannot open its folder");
    message_add_fd(reply, fd);
    return 0;
}

void launcher_answer_mover(const Launcher *launcher, int fd) {
    static const RpcMethod methods[] = {
        {"settings", get_settings}, {"roots", get_roots}, {"folder", get_folder}, {}};
    _cleanup_(mapping_free) Str text = {};
    _config_ Config config = {};
    uid_t peer;
    prctl(PR_SET_DUMPABLE, 0);
    alarm(REQUEST_TIMEOUT / SEC); /* a file may be a pipe, or on a mount that hangs */
    if (unix_peer_uid(fd, &peer) == 0 && peer == launcher_uid(launcher, UID_MOVER) &&
        memfd_map(launcher->config, &text) == 0 && config_parse(text, &config, NULL) == 0)
        rpc_serve_one(fd, &(RpcProtocol){.methods = methods, .limit = MESSAGE_SMALL}, &config,
                      REQUEST_TIMEOUT);
}
