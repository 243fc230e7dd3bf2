#include "template/build/pull.h"

#include <fcntl.h>

#include "async/conn.h"
#include "base/fd.h"
#include "image/oci/image.h"
#include "sandbox/host_calls.h"
#include "store/build_cache.h"

#define PULLER_TIMEOUT (15 * MINUTE)

enum {
    MAX_ANSWER = 1 * MIB
};

static int check_reference(const Config *config, const char *text, Error *err) {
    ImageReference reference;
    if (image_is_on_disk(text))
        return fail(err, -EINVAL,
                    "the server reads no image from a folder or a file; push it to a registry, or use "
                    "`airlock template build`");
    return image_reference_parse(text, config->registry, &reference, err);
}

/* Returns the end for the puller. The dialer tells grants apart by sandbox id, so a pull gets a random one.
 */
static int ask_for_grant(json_t *policy, Error *err) {
    _message_ Message request = {.body = json_copy(policy)};
    _close_pair_ int ends[2] = {-1, -1};
    TRY(unix_pair(ends));
    json_object_set_new(request.body, "sandbox", json_sprintf("pull-%s", random_hex(8).text));
    message_add_fd(&request, fd_take(&ends[0]));
    TRY(dialer_call("grant", &request, NULL, err));
    return fd_take(&ends[1]);
}

static int start_puller(Pull *pull, json_t *policy, Error *err) {
    _message_ Message request = {};
    _close_pair_ int ends[2] = {-1, -1};
    pull->grant = TRY(ask_for_grant(policy, err));
    TRY(unix_pair(ends));
    pull->puller = fd_take(&ends[0]);
    message_add_fd(&request, fd_take(&ends[1]));
    message_add_fd(&request, TRY(fcntl(pull->grant, F_DUPFD_CLOEXEC, 0)));
    return launcher_call("puller.start", &request, NULL, err);
}

static int explain_failure(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "the pull broke off") : result;
}

static int await_answer(const Pull *pull, Message *ret, Error *err) {
    TRY(explain_failure(message_receive(pull->puller, MAX_ANSWER, false, ret, after(PULLER_TIMEOUT)), err));
    const char *error = json_text(ret->body, "error");
    return *error ? fail(err, -EIO, "%s", error) : 0;
}

int pull_open(Pull *pull, const Node *node, json_t *policy, const char *reference, const char *credentials,
              Error *err) {
    _message_ Message answer = {},
                      request = {.body = json_pack("{ss, ss, ss*}", "reference", reference, "credentials",
                                                   credentials, "registry", node->config->registry)};
    TRY(check_reference(node->config, reference, err));
    TRY(start_puller(pull, policy, err));
    TRY(explain_failure(message_send(pull->puller, &request, after(PULLER_TIMEOUT)), err));
    TRY(await_answer(pull, &answer, err));

    const json_t *layers = json_object_get(answer.body, "layers");
    pull->env = json_incref(json_object_get(answer.body, "env"));
    pull->uploads = json_array();
    for (size_t i = 0; i < json_array_size(layers); i++) {
        Str digest = str_skip(json_str(json_array_get(layers, i)), strlen("sha256:"));
        if (!str_is_word(digest, "") || digest.len != 64)
            return explain_failure(-EBADMSG, err);
        json_array_append_new(pull->uploads, json_sprintf(LAYER_KEY_PREFIX "%s", digest.ptr));
    }
    return 0;
}

/* Shutting down the grant cuts off even a puller that does not exit. */
void pull_close(Pull *pull) {
    if (pull->grant >= 0)
        shutdown(pull->grant, SHUT_RDWR);
    fd_close(&pull->grant);
    fd_close(&pull->puller);
    json_decref(pull->env);
    json_decref(pull->uploads);
    *pull = PULL_CLOSED;
}

/* Returns the socket from which to read the layer. */
static int ask_for_layer(const Pull *pull, size_t index, Error *err) {
    _message_ Message request = {.body = json_pack("{sI}", "layer", (json_int_t)index)};
    _close_pair_ int ends[2] = {-1, -1};
    TRY(unix_pair(ends));
    message_add_fd(&request, fd_take(&ends[0]));
    TRY(explain_failure(message_send(pull->puller, &request, after(PULLER_TIMEOUT)), err));
    return fd_take(&ends[1]);
}

/* The digest is checked here too, so that one image cannot plant a layer for another. */
int pull_layer(const Pull *pull, size_t index, const char *tenant, uint64_t limit, Error *err) {
    const char *key = json_string_value(json_array_get(pull->uploads, index));
    _upload_ Upload upload = UPLOAD_CLOSED;
    _hasher_ Hasher hasher = {};
    _message_ Message answer = {};
    TRY(upload_begin(&upload, err));
    _conn_ Conn stream = {.fd = TRY(ask_for_layer(pull, index, err))};
    while (TRY(explain_failure(conn_fill(&stream, after(PULLER_TIMEOUT)), err))) {
        hasher_add(&hasher, buf_str(&stream.in));
        TRY(upload_add(&upload, buf_str(&stream.in), err));
        buf_consume(&stream.in, buf_len(&stream.in));
        if (upload.size > limit)
            return fail(err, -EFBIG, "the image holds more than the build's disk; ask for more");
    }
    TRY(await_answer(pull, &answer, err));
    if (!streq(hasher_finish(&hasher).hex, key + strlen(LAYER_KEY_PREFIX)))
        return explain_failure(-EBADMSG, err);
    Folder entry = cache_entry(tenant, key);
    return upload_commit(&upload, &entry, err);
}
