/* What a registry sends: one HTTP response for each NUL-separated piece of the input. */
#include "fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fs.h"
#include "image/oci/image.h"

static Str responses;
static int server = -1;

static int connect_to_input(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    int ends[2];
    Str response;
    if (!str_next(&responses, '\0', &response) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        return fail(err, -ECONNREFUSED, "there is no more");
    close(server);
    server = ends[0];
    write_all(server, response);
    shutdown(server, SHUT_WR);
    *ret = (Conn){.fd = ends[1]};
    return 0;
}

/* One kind of login or the other, by how much input is left. */
static int find_login(const char *authority, RegistryLogin *login, Error *err) {
    buf_append(responses.len % 2 ? &login->password : &login->identity_token, STR("a:b"));
    return 0;
}

static int skip_wait(usec_t delay, const char *why) {
    return 0;
}

static int discard(void *context, Str *piece, Error *err) {
    return 0;
}

static void fuzz(Str input) {
    const RegistryAccess access = {"example.com", connect_to_input, find_login, skip_wait};
    _cleanup_(image_close) Image image = {};
    Error err;
    responses = input;
    if (input.len % 4 == 0)
        artifact_read("feature", "", "", &access, (TarStream){discard}, &err);
    else if (image_open("app", &access, &image, &err) == 0 && json_array_size(image.layers) > 0)
        image_read_layer(&image, 0, (TarStream){discard}, &err);
}
