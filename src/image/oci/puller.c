#include "image/oci/puller.h"

#include "async/fiber.h"
#include "async/tls.h"
#include "base/fd.h"
#include "base/memfd.h"
#include "image/oci/image.h"
#include "protocol/rpc.h"
#include "protocol/startup.h"

#define DIAL_TIMEOUT (2 * MINUTE)
#define HANDSHAKE_TIMEOUT (30 * SEC)

static struct {
    Rpc *dialer;
    SSL_CTX *tls;
    const json_t *first_request;
} puller;

static int connect_to(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    _message_ Message reply = {};
    Message request = {.body = json_pack("{so}", "to", json_sprintf("%s:%u", url->host.name, url->port))};
    TRY(rpc_call(puller.dialer, "dial", &request, &reply, DIAL_TIMEOUT, err));
    *ret = (Conn){.fd = TRY(message_take_fd(&reply, 0))};
    int r = with_tls ? tls_connect(puller.tls, ret, url->host.name, false, after(HANDSHAKE_TIMEOUT), err) : 0;
    return r < 0 ? fail_context(err, -EPROTO, "%s", url->host.name) : 0;
}

static int find_login(const char *authority, RegistryLogin *login, Error *err) {
    buf_append(&login->password, str_from(json_text(puller.first_request, "credentials")));
    return 0;
}

static int wait_to_retry(usec_t delay, const char *why) {
    return fiber_sleep(delay);
}

static int open_image(const RegistryAccess *access, Image *image, json_t *answer, Error *err) {
    TRY(image_open(json_text(puller.first_request, "reference"), access, image, err));
    json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(image->layers); i++)
        json_array_append(layers, json_object_get(json_array_get(image->layers, i), "diff_id"));
    return json_object_update_new(
        answer, json_pack("{so, sO*}", "layers", layers, "env", json_object_get(image->config, "Env")));
}

static int write_piece(void *socket, Str *piece, Error *err) {
    int r = unix_send(*(int *)socket, *piece, NULL, 0, NEVER);
    return r < 0 ? fail_code(err, r, "cannot hand over the layer") : 0;
}

static int send_layer(const Image *image, Message *request, Error *err) {
    _close_ int socket = TRY(message_take_fd(request, 0));
    size_t index = (size_t)json_integer_value(json_object_get(request->body, "layer"));
    return image_read_layer(image, index, (TarStream){write_piece, &socket}, err);
}

static int serve(void) {
    RegistryAccess access = {NULL, connect_to, find_login, wait_to_retry, "give a user and a password"};
    _cleanup_(image_close) Image image = {};
    _message_ Message first_request = {};
    for (;;) {
        _message_ Message request = {}, answer = {.body = json_object()};
        Error why = {"the puller failed"};
        TRY(message_receive(STARTUP_FD_LISTENER, MESSAGE_LARGE, true,
                            first_request.body ? &request : &first_request, NEVER));
        puller.first_request = first_request.body;
        access.mirror = json_string_value(json_object_get(first_request.body, "registry"));
        int r = request.body ? send_layer(&image, &request, &why)
                             : open_image(&access, &image, answer.body, &why);
        if (r < 0)
            json_object_set_new(answer.body, "error", json_sanitized(str_from(why.message)));
        TRY(message_send(STARTUP_FD_LISTENER, &answer, NEVER));
        TRY(r);
    }
}

int puller_main(Error *err) {
    static const RpcProtocol protocol = {.peer = "the dialer", .limit = MESSAGE_SMALL};
    _cleanup_(mapping_free) Str roots = {};
    TRY(memfd_map(STARTUP_FD_INPUT, &roots));
    _cleanup_(SSL_CTX_freep) SSL_CTX *tls = tls_client_context_new(roots);
    _rpc_ Rpc *dialer = rpc_new(STARTUP_FD_DIALER, &protocol, NULL);
    puller.tls = tls;
    puller.dialer = dialer;
    startup_ready();
    serve();
    return 0;
}
