/* Playwright tells the browser to save each download in a folder of Playwright's own machine, under the
 * download's id, and reads the file from there once the browser reports it complete. So this relay gives the
 * browser a folder in the guest instead, and holds each such report back until it has copied the file across.
 * All other messages pass unchanged.
 *
 * The guest is not trusted. Only the client chooses the folder, and it needs the URL's token to do so. A file
 * there is always new, and has a UUID for its name. */
#include "cli/common/cdp_relay.h"

#include <netinet/in.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/sudo.h"
#include "client/client.h"
#include "crypto/primitives.h"
#include "http/websocket.h"

#define GUEST_FOLDER "/tmp/airlock-downloads"
#define HANDSHAKE_TIMEOUT (10 * SEC)
#define MAX_DOWNLOAD (16 * GIB)

enum {
    MAX_CONNECTIONS = 64,
    MAX_COPIES = 8,
    MAX_MESSAGE = 256 * MIB, /* as in Playwright */
    MAX_EXAMINED = 64 * KIB, /* the messages about downloads are far shorter */
    UUID_LENGTH = 36,
};

typedef struct {
    const char *sandbox;
    RandomHex token;
} Endpoint;

typedef struct {
    const Endpoint *endpoint;
    Conn local;
    ApiClient server;
    WebSocket client, browser;
    char *folder; /* where the client expects downloads; NULL until it has said */
    FiberGroup directions, copies;
} Relay;

static void relay_free(Relay *relay) {
    fiber_group_stop(&relay->directions);
    fiber_group_stop(&relay->copies);
    websocket_free(&relay->client);
    websocket_free(&relay->browser);
    client_close(&relay->server);
    conn_close(&relay->local);
    free(relay->folder);
}

/* The parsed message if it has that method, and otherwise NULL. */
static json_t *parse_if(Str text, const char *method) {
    json_auto_t *message = NULL;
    if (text.len > MAX_EXAMINED || !memmem(text.ptr, text.len, method, strlen(method)) ||
        json_parse_object(text, &message, NULL) < 0)
        return NULL;
    return streq(json_text(message, "method"), method) ? TAKE(message) : NULL;
}

/* Under any other behaviour than "allowAndName" the page chooses the file's name, so nothing is copied. */
static int pass_to_browser(Relay *relay, bool is_text, Str text) {
    json_auto_t *call = parse_if(text, "Browser.setDownloadBehavior");
    json_t *params = json_object_get(call, "params");
    if (!streq(json_text(params, "behavior"), "allowAndName"))
        return websocket_send(&relay->browser, is_text, text);
    free(relay->folder);
    relay->folder = xstrdup(json_text(params, "downloadPath"));
    json_object_set_new(params, "downloadPath", json_string(GUEST_FOLDER));
    return websocket_send_json(&relay->browser, TAKE(call));
}

static int receive_file(const char *sandbox, const char *name, int file, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/files?path=" GUEST_FOLDER "/{}", sandbox, name);
    const FileOwner *caller = sudo_caller();
    if (caller && fchown(file, caller->uid, caller->gid) < 0 && errno != EPERM)
        return fail_errno(err, "cannot give it to the user who ran sudo");
    TRY(client_connect_existing(&client, err));
    TRY(client_send(&client, "GET", path, STR(""), err));

    uint64_t size = 0;
    for (Str piece; TRY(client_read_piece(&client, &piece, err)) == 0 && piece.len > 0;) {
        if ((size += piece.len) > MAX_DOWNLOAD)
            return fail(err, -EFBIG, "it exceeds %d GiB; get it with `airlock cp`",
                        (int)(MAX_DOWNLOAD / GIB));
        int r = write_all(file, piece);
        if (r < 0)
            return fail_code(err, r, "cannot write it");
    }
    return 0;
}

static int copy_download(const Relay *relay, const char *name, Error *err) {
    if (strlen(name) != UUID_LENGTH || strspn(name, "0123456789abcdef-") != UUID_LENGTH)
        return fail(err, -EPROTO, "the browser gave it a malformed id");
    _close_ int folder = open_folder(AT_FDCWD, relay->folder);
    _close_ int file = folder < 0 ? folder : open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file < 0)
        return fail_code(err, file, "cannot create a file in %.200s", relay->folder);
    int r = receive_file(relay->endpoint->sandbox, name, file, err);
    if (r < 0)
        unlinkat(folder, name, 0);
    return r;
}

typedef struct {
    Relay *relay;
    json_t *report;
} Download;

/* CDP has no way to say why a download failed, so the reason goes to stderr. */
static void run_copy(void *argument) {
    _free_ Download *download = argument;
    json_t *params = json_object_get(download->report, "params");
    Error err = {};
    int r = copy_download(download->relay, json_text(params, "guid"), &err);
    if (r < 0 && r != -ECANCELED)
        log_line("cannot bring a download here: %s", error_message(r, &err));
    if (r < 0)
        json_object_set_new(params, "state", json_string("canceled"));
    websocket_send_json(&download->relay->client, download->report);
}

/* A copy has its own fiber, so that the client can go on driving the browser meanwhile. */
static int pass_to_client(Relay *relay, bool is_text, Str text) {
    json_auto_t *report = relay->folder ? parse_if(text, "Browser.downloadProgress") : NULL;
    if (!streq(json_text(json_object_get(report, "params"), "state"), "completed"))
        return websocket_send(&relay->client, is_text, text);
    TRY(fiber_group_wait_below(&relay->copies, MAX_COPIES, NEVER));
    Download *download = NEW(Download);
    *download = (Download){relay, TAKE(report)};
    fiber_spawn(&relay->copies, run_copy, download);
    return 0;
}

static void run_direction(Relay *relay, WebSocket *from, int (*pass)(Relay *, bool is_text, Str text)) {
    bool is_text;
    Str text;
    while (websocket_receive(from, &is_text, &text, NEVER) > 0 && pass(relay, is_text, text) == 0) {
    }
    fiber_group_cancel(&relay->directions);
}

static void run_to_browser(void *relay) {
    run_direction(relay, &((Relay *)relay)->client, pass_to_browser);
}

static void run_to_client(void *relay) {
    run_direction(relay, &((Relay *)relay)->browser, pass_to_client);
}

/* The client's own key is passed on, so the server's answer to it serves as ours. */
static int open_browser(Relay *relay, Str key, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/browser/cdp", relay->endpoint->sandbox);
    _head_ HttpHead request = {.method = STR("GET"), .target = str_from(path)};
    websocket_set_upgrade_fields(&request);
    http_add_field(&request, STR("Sec-WebSocket-Key"), key);
    http_add_field(&request, STR("Sec-WebSocket-Version"), STR("13"));
    TRY(client_connect(&relay->server, err));
    TRY(client_begin(&relay->server, &request, err));
    return client_await_response(&relay->server, err);
}

static int refuse(Relay *relay, unsigned status, const char *why) {
    _head_ HttpHead head = {.status = status};
    http_add_field(&head, STR("Connection"), STR("close"));
    http_add_field(&head, STR("Content-Type"), STR("text/plain"));
    http_send(&relay->local, &head, str_from(why), after(HANDSHAKE_TIMEOUT));
    return -ECONNREFUSED;
}

static int shake_hands(Relay *relay) {
    _head_ HttpHead request = {};
    Error err = {};
    TRY(http_read_request(&relay->local, &request, after(HANDSHAKE_TIMEOUT), NULL));
    Str key = http_field(&request, STR("Sec-WebSocket-Key"));
    if (!constant_time_equal(str_skip(request.target, 1), str_from(relay->endpoint->token.text)))
        return refuse(relay, 401, "this is not the relay's URL; use the one that it printed");
    if (!websocket_has_upgrade_fields(&request) || !key.ptr)
        return refuse(relay, 400, "this URL is a WebSocket; connect with a WebSocket client");
    int r = open_browser(relay, key, &err);
    if (r < 0)
        return refuse(relay, 502, error_message(r, &err));
    return http_send_head(&relay->local, &relay->server.response, after(HANDSHAKE_TIMEOUT));
}

static void serve(void *endpoint, int fd) {
    _cleanup_(relay_free) Relay relay = {endpoint, .local = {.fd = fd}, .server = API_CLIENT_CLOSED};
    tcp_tune(fd);
    if (shake_hands(&relay) < 0)
        return;
    websocket_start(&relay.client, &relay.local, false);
    websocket_start(&relay.browser, &relay.server.conn, true);
    websocket_set_limit(&relay.client, MAX_MESSAGE);
    websocket_set_limit(&relay.browser, MAX_MESSAGE);
    fiber_spawn(&relay.directions, run_to_browser, &relay);
    fiber_spawn(&relay.directions, run_to_client, &relay);
    fiber_group_wait_below(&relay.directions, 1, NEVER);
}

/* The id, since a name could come to mean another sandbox while the relay runs. */
static int find_sandbox(const char *name, json_t **ret, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}", name);
    TRY(api_call("GET", path, NULL, ret, err));
    return json_flag(*ret, "browser")
               ? 0
               : fail(err, -EINVAL, "that sandbox has no browser; create one with --template browser");
}

int cdp_relay_run(const char *sandbox, Error *err) {
    json_auto_t *description = NULL;
    TRY(find_sandbox(sandbox, &description, err));
    Endpoint endpoint = {json_text(description, "id"), random_hex(16)};

    const struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    _close_ int listener = tcp_bind((const struct sockaddr *)&loopback, sizeof(loopback));
    if (listener < 0 || listen(listener, SOMAXCONN) < 0)
        return fail_errno(err, "cannot listen on 127.0.0.1");
    printf("ws://127.0.0.1:%u/%s\n", tcp_local_port(listener), endpoint.token.text);
    fflush(stdout);
    _group_ FiberGroup connections = {};
    return socket_serve(listener, &connections, MAX_CONNECTIONS, serve, &endpoint);
}
