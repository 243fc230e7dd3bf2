#include "mover/round_trip.h"

#include <inttypes.h>
#include <linux/tcp.h>

#include "async/socket.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "http/http1_io.h"
#include "outbound/company_proxy.h"
#include "outbound/connect.h"
#include "protocol/mover.h"

#define DEFAULT_PATIENCE (30 * SEC)
#define STALL_CHECK (1 * SEC)
#define MAX_IDLE (15 * SEC) /* S3 closes a connection after 20 */

enum {
    MIN_PROGRESS = 16 * KIB, /* less than this counts as a stall, so that a trickle cannot last for ever */
    MAX_TEXT = 4 * MIB,
    SEND_SIZE = 256 * KIB,
};

typedef struct {
    Conn conn;
    Host host;
    uint16_t port; /* 0 if the slot is free */
    usec_t since;
} IdleConn;

static struct {
    const EgressConfig *egress;
    json_t *settings;
    SSL_CTX *tls;
    IdleConn idle[MOVER_MAX_TRANSFERS];
} client;

void round_trips_configure(const EgressConfig *egress, json_t *settings, Str roots) {
    json_decref(client.settings);
    SSL_CTX_free(client.tls);
    client.egress = egress;
    client.settings = json_incref(settings);
    client.tls = tls_client_context_new(roots);
}

int round_trip_begin(RoundTrip *trip, const char *method, const char *url, Error *err) {
    HttpHead *request = &trip->request;
    int r = url_parse_web(http_keep(request, str_from(url)), &trip->url, NULL);
    if (r < 0)
        return fail(err, -EINVAL, "an endpoint is not a URL with a name or an IPv4 address; correct it");
    Str rest = trip->url.rest;
    _free_ char *target =
        xasprintf("%s%.*s", rest.len && rest.ptr[0] == '/' ? "" : "/", (int)rest.len, rest.ptr);
    trip->is_tls = r;
    request->method = str_from(method);
    request->target = http_keep(request, str_from(target));
    http_add_field(request, STR("Host"), trip->url.authority);
    http_add_field(request, STR("User-Agent"), STR("airlock/" AIRLOCK_VERSION));
    return 0;
}

static bool take_idle(const RoundTrip *trip, Conn *ret) {
    FOR_EACH(idle, client.idle) {
        if (idle->port != trip->url.port || !streq(idle->host.name, trip->url.host.name) ||
            !idle->conn.tls != !trip->is_tls)
            continue;
        idle->port = 0;
        if (clock_now() - idle->since < MAX_IDLE && conn_is_idle(&idle->conn)) {
            *ret = idle->conn;
            return true;
        }
        conn_close(&idle->conn);
    }
    return false;
}

static void keep_idle(const RoundTrip *trip, Conn *conn) {
    IdleConn *slot = client.idle;
    FOR_EACH(idle, client.idle)
        if (slot->port && (!idle->port || idle->since < slot->since))
            slot = idle;
    if (slot->port)
        conn_close(&slot->conn);
    *slot = (IdleConn){*conn, trip->url.host, trip->url.port, clock_now()};
    *conn = CONN_CLOSED;
}

/* A proxy cannot reach a private address, and would not know what egress.hosts says of a name. */
static bool is_direct(const RoundTrip *trip) {
    const Host *host = &trip->url.host;
    Address address;
    FOR_EACH_OF(fixed, client.egress->hosts, client.egress->n_hosts)
        if (streq(fixed->host.name, host->name))
            return true;
    return trip->avoids_proxy || company_proxy_is_bypassed(json_text(client.settings, "no_proxy"), host) ||
           (host_is_address(host, &address) &&
            address_classify(&address, &(AddressContext){}, &(const char *){NULL}) != ADDRESS_OPEN);
}

/* Returns a socket. A host with one address gets no more than `patience` to accept. */
static int dial(const Host *host, uint16_t port, usec_t patience, Error *err) {
    Addresses addresses;
    if (resolve(client.egress, host, &addresses, err) < 0)
        return fiber_maybe_yield() ?: -EAGAIN;
    struct sockaddr_storage target;
    socklen_t length = address_to_socket(&addresses.items[0], port, &target);
    int fd = addresses.count > 1 ? connect_to_any(&addresses, port, &(AddressText){})
                                 : tcp_connect((struct sockaddr *)&target, length, after(patience));
    if (fd >= 0 || fd == -ECANCELED)
        return fd;
    return fail(err, fd == -ETIMEDOUT ? fd : -EAGAIN, "cannot connect to %s:%u: %s", host->name, port,
                error_text(fd));
}

static int open_socket(const RoundTrip *trip, Conn *conn, Error *err) {
    const WebUrl *url = &trip->url;
    const char *variable = json_text(client.settings, trip->is_tls ? "https_proxy" : "http_proxy");
    if (is_direct(trip) || (!*variable && !client.egress->proxy.port)) {
        conn->fd = TRY(dial(&url->host, url->port, trip->patience, err));
        return 0;
    }

    CompanyProxy proxy = *variable ? (CompanyProxy){} : client.egress->proxy;
    _wiped_ char *named = xasprintf("%s%s", strstr(variable, "://") ? "" : "http://", variable);
    if (*variable && company_proxy_parse(str_from(named), &proxy) < 0)
        return fail(err, -EINVAL, "%s is not a proxy's URL; write it like http://proxy.example.com:3128",
                    trip->is_tls ? "HTTPS_PROXY" : "HTTP_PROXY");
    _wiped_ char *authorization __attribute__((unused)) = *variable ? proxy.authorization : NULL;
    int fd = dial(&proxy.host, proxy.port, trip->patience, err);
    if (fd < 0)
        return fail_context(err, fd, "the company proxy");
    conn->fd = fd;

    /* Waiting for a silent proxy takes long, so that counts as a stall. */
    usec_t stalled = after(trip->patience);
    if (company_proxy_connect(&proxy, fd, &url->host, url->port, err) < 0)
        return fiber_maybe_yield() ?: clock_now() > stalled ? -ETIMEDOUT : -EAGAIN;
    return 0;
}

static int open_connection(const RoundTrip *trip, Conn *conn, Error *err) {
    const char *name = trip->url.host.name;
    TRY(open_socket(trip, conn, err));
    usec_t deadline = after(trip->patience);
    if (!trip->is_tls || tls_connect(client.tls, conn, name, false, deadline, err) == 0)
        return 0;
    long verdict = conn->tls ? SSL_get_verify_result(conn->tls) : X509_V_OK;
    if (verdict != X509_V_OK)
        return fail(
            err, -EPROTO,
            "the certificate of %s does not verify: %s; name its CA in egress.ca_file or AWS_CA_BUNDLE", name,
            X509_verify_cert_error_string(verdict));
    return fiber_maybe_yield() ?: clock_now() >= deadline ? -ETIMEDOUT : -EAGAIN;
}

/* A deadline on each read and write would take a slow link for a stalled one, since the socket's buffer can
 * take minutes to drain. So this watches what the peer has acknowledged and sent. */
typedef struct {
    int fd;
    usec_t patience;
    bool has_stalled;
} StallWatch;

static uint64_t bytes_moved(int fd) {
    struct tcp_info info = {};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

static void watch_for_stall(void *argument) {
    StallWatch *watch = argument;
    uint64_t moved = bytes_moved(watch->fd);
    for (usec_t deadline = after(watch->patience); clock_now() < deadline;) {
        if (fiber_sleep(STALL_CHECK) < 0)
            return;
        if (bytes_moved(watch->fd) >= moved + MIN_PROGRESS) {
            moved = bytes_moved(watch->fd);
            deadline = after(watch->patience);
        }
    }
    watch->has_stalled = true;
    shutdown(watch->fd, SHUT_RDWR);
}

static int send_request(RoundTrip *trip, Conn *conn) {
    HttpHead *request = &trip->request;
    bool has_body = str_equal(request->method, STR("PUT")) || str_equal(request->method, STR("POST"));
    request->framing = has_body ? HTTP_SIZED : HTTP_NO_BODY;
    request->length = trip->body.len;
    TRY(http_send_head(conn, request, NEVER));
    for (Str rest = trip->body; rest.len > 0; rest = str_skip(rest, SEND_SIZE))
        TRY(fiber_maybe_yield() ?: conn_write(conn, str_head(rest, SEND_SIZE), NEVER));
    return 0;
}

/* A server that ignores Range answers 200, with the whole object. */
static int receive_download(RoundTrip *trip, Conn *conn, HttpBody *body) {
    const Download *download = trip->download;
    uint64_t unwanted = trip->response.status == 200 ? download->offset : 0;
    _free_ char *start = xasprintf("bytes %" PRIu64 "-", download->offset);
    Str range = http_field(&trip->response, STR("Content-Range")), piece;
    if (trip->response.status == 206 && !str_strip_prefix(&range, str_from(start)))
        return -EPROTO;

    while (TRY(http_read_piece(conn, body, &piece, NEVER, NULL))) {
        Str rest = str_skip(piece, unwanted), wanted = str_head(rest, download->length - trip->received);
        unwanted -= piece.len - rest.len;
        TRY(write_all_at(download->file, wanted, trip->received));
        trip->received += wanted.len;
        if (wanted.len < rest.len)
            return 0;
    }

    /* With no length, a cut connection cannot be told from the end of a short object. */
    return body->framing == HTTP_UNTIL_CLOSE && trip->received < download->length ? -ECONNRESET : 0;
}

/* Returns 1 if the connection can carry another request. */
static int converse(RoundTrip *trip, Conn *conn) {
    HttpHead *response = &trip->response;

    /* A server that refuses a request may close before it has read it all. Its answer says why. */
    int sent = send_request(trip, conn);
    TRY(sent == -ECANCELED ? sent : 0);
    while (response->status < 200) {
        http_head_free(response);
        TRY(http_read_response(conn, trip->request.method, response, NEVER, NULL));
    }
    TRY(response->status < 300 ? sent : 0);

    _body_ HttpBody body = http_body_start(response);
    TRY(trip->download && (response->status == 200 || response->status == 206)
            ? receive_download(trip, conn, &body)
            : http_read_body(conn, &body, MAX_TEXT, &trip->text, NEVER, NULL));
    return sent == 0 && response->keep_alive && body.state == BODY_DONE && body.framing != HTTP_UNTIL_CLOSE;
}

int round_trip_run(RoundTrip *trip, Error *err) {
    _conn_ Conn conn = CONN_CLOSED;
    trip->patience = trip->patience ?: DEFAULT_PATIENCE;
    if (!take_idle(trip, &conn))
        TRY(open_connection(trip, &conn, err));

    StallWatch watch = {conn.fd, trip->patience};
    FiberGroup watcher = {};
    fiber_spawn(&watcher, watch_for_stall, &watch);
    int r = converse(trip, &conn);
    fiber_group_stop(&watcher);
    if (r > 0 && !watch.has_stalled)
        keep_idle(trip, &conn);
    if (r >= 0)
        return 0;

    /* Or the rest of a request that has been given up would still be sent. */
    tcp_reset_on_close(conn.fd);
    if (r == -ECANCELED)
        return r;
    if (watch.has_stalled)
        return fail(err, -ETIMEDOUT, "%.*s stalled for %" PRIu64 " seconds", STR_ARG(trip->url.authority),
                    trip->patience / SEC);
    return fail(err, -EAGAIN, "the connection to %.*s broke: %s", STR_ARG(trip->url.authority),
                error_text(r));
}

bool status_is_transient(unsigned status) {
    return status == 408 || status == 429 ||
           (status >= 500 && status != 501 && status != 505 && status != 507);
}

void round_trip_free(RoundTrip *trip) {
    http_head_free(&trip->request);
    http_head_free(&trip->response);
    buf_free(&trip->text);
}
