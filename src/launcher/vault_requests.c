#include "launcher/vault_requests.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/memfd.h"
#include "base/text.h"
#include "launcher/confine.h"
#include "launcher/uids.h"
#include "outbound/token_request.h"
#include "protocol/rpc.h"
#include "secret/secret.h"

#define REQUEST_TIMEOUT (30 * SEC)

/* The command's stderr is discarded, as it may contain the secret. */
#define RUN_QUIETLY                                                                                          \
    "ulimit -c 0; timeout -s KILL 60 sh -c \"$1\" 2>/dev/null || { echo \"it exited with $?\" >&2; exit 1; " \
    "}"

enum {
    MAX_TEXT = 4 * SECRET_MAX_VALUE
};

static int source_path(const Message *request, char **ret, Error *err) {
    const char *id = json_text(request->body, "id");
    if (!str_is_word(str_from(id), ""))
        return fail(err, -EINVAL, "that is not a source's id");
    *ret = xasprintf(HOME_SOURCES "/%s", id);
    return 0;
}

static int run_command(const json_t *source, Buf *out, Error *err) {
    _free_ char *path = xasprintf("PATH=%s:/usr/bin:/bin", json_text(source, "path")),
                *home = xasprintf("HOME=%s", json_text(source, "home"));
    Error why;
    const Subprocess tool = {
        .argv = ARGV("env", path, home, "sh", "-c", RUN_QUIETLY, "sh", json_text(source, "command")),
        .folder = "/",
        .output = out,
        .timeout = 90 * SEC};
    if (subprocess_run(&tool, &why) < 0)
        return fail(err, -EIO, "its command failed%s; the operator can run it by hand to see why",
                    strchr(why.message, ':') ?: "");
    return 0;
}

static int read_source(void *context, Message *request, Message *reply, Error *err) {
    _free_ char *path = NULL;
    _buf_ Buf definition = {}, text = {}, value = {};
    json_auto_t *source = NULL;
    TRY(source_path(request, &path, err));
    if (read_file(AT_FDCWD, path, MIB, &definition) < 0 ||
        json_parse_object(buf_str(&definition), &source, NULL) < 0 ||
        json_integer_value(json_object_get(source, "version")) != SOURCE_VERSION)
        return fail(err, -ENOENT,
                    "its source is missing from this home, or is a newer Airlock's; store the secret again");

    alarm(100); /* a file may be a pipe, or on a mount that hangs */
    if (json_object_get(source, "command")) {
        _buf_ Buf output = {};
        TRY(run_command(source, &output, err));
        if (text_decode(str_head(buf_str(&output), MAX_TEXT), &text, err) < 0)
            return fail_context(err, -EINVAL, "its command's output cannot be read");
    } else {
        int r = text_read_file(json_text(source, "file"), MAX_TEXT, &text, err);
        if (r < 0)
            return fail_context(err, r, "its file cannot be read");
    }
    secret_value_normalize(buf_str(&text), &value);
    TRY(secret_value_check(buf_str(&value), err));
    reply->body = json_pack("{ss}", "value", buf_cstr(&value));
    return 0;
}

static int remove_source(void *context, Message *request, Message *reply, Error *err) {
    _free_ char *path = NULL;
    TRY(source_path(request, &path, err));
    return unlink(path) < 0 ? negative_errno() : 0;
}

static int request_token(void *context, Message *request, Message *reply, Error *err) {
    const Launcher *launcher = context;
    _cleanup_(mapping_free) Str text = {}, roots = {};
    _config_ Config config = {};
    TRY(launcher->has_one_uid ? 0 : confine_as(launcher->uids + UID_TOKEN_REQUEST, err));
    TRY(memfd_map(launcher->config, &text));
    TRY(memfd_map(launcher->roots, &roots));
    TRY(config_parse(text, &config, err));
    return token_request(&(Outbound){&config.egress, launcher->api_port}, roots, request->body, &reply->body,
                         err);
}

void launcher_answer_vault(const Launcher *launcher, int fd) {
    static const RpcMethod methods[] = {
        {"source.read", read_source}, {"source.remove", remove_source}, {"token.request", request_token}, {}};
    uid_t peer;
    prctl(PR_SET_DUMPABLE, 0);
    if (unix_peer_uid(fd, &peer) == 0 && peer == launcher_uid(launcher, UID_VAULT))
        rpc_serve_one(fd, &(RpcProtocol){.methods = methods, .limit = 1 * MIB}, (void *)launcher,
                      REQUEST_TIMEOUT);
}
