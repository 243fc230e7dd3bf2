/* The guest must not be able to avoid inspection. So the gateway decides by what the server does, on
 * connections that carry none of the guest's data. The guest's first bytes only choose the kind of probe:
 *
 * - An HTTP request needs no probe, and is inspected.
 * - For TLS, the gateway does a handshake of its own. ALPN, or else the response to a request, shows
 *   whether there is a web server. The handshake also shows when inspection cannot work: the server has a
 *   private CA, or requires a client certificate.
 * - For anything else, or for silence, the gateway listens first. SSH, MySQL and SMTP servers send a
 *   greeting, and the connection that it came on is then relayed. A server that sends none is sent a
 *   request.
 *
 * That request is malformed on purpose, so that a web server answers it without involving its application.
 * It has no Host header, which Redis would log as an attack. A well-formed request follows only if the
 * first gets no answer.
 *
 * A probe that fails is an error, and never a reason to relay. Results are cached, separately for TLS and
 * for cleartext, since one port may serve both. */
#include "gateway/probe.h"

#include "base/alloc.h"
#include "gateway/sniff.h"
#include "gateway/tls/client_hello.h"

#define GUEST_WAIT (1 * SEC)
#define GREETING_WAIT (500 * MSEC)
#define ANSWER_WAIT (5 * SEC)
#define LONG_SILENCE (10 * SEC)
#define IDLE_WAIT (3 * MINUTE)
#define RESULT_LIFE (10 * MINUTE)

enum {
    MAX_PORTS = 1024,
    PEEK_SIZE = 4 * KIB,
};

typedef enum {
    FIRST_CLEARTEXT,
    FIRST_TLS,
    FIRST_HTTP,
    FIRST_SILENCE,
    FIRST_CLOSED,
} FirstBytes;

typedef struct {
    int server; /* a ServerKind, or the error of the last probe */
    Error failure;
    bool needs_name;
    usec_t expires;
    bool is_probing;
    Cond probed;
} ProbeResult;

typedef struct KnownPort {
    Host host;
    uint16_t port;
    ProbeResult results[FIRST_TLS + 1];
    bool greets;
    size_t users;
    TAILQ_ENTRY(KnownPort) link;
} KnownPort;

/* The least recently used comes first. */
static TAILQ_HEAD(, KnownPort) known_ports = TAILQ_HEAD_INITIALIZER(known_ports);

typedef struct {
    Flow *flow;
    KnownPort *known;
    Upstream *upstream;
    bool is_recorded, omits_name;
} Probe;

static Probe probe_begin(Flow *flow) {
    KnownPort *known, *unused = NULL;
    size_t count = 0;
    TAILQ_FOREACH(known, &known_ports, link) {
        if (known->port == flow->port && streq(known->host.name, flow->host.name))
            break;
        unused = unused ?: known->users == 0 ? known : NULL;
        count++;
    }
    if (known) {
        TAILQ_REMOVE(&known_ports, known, link);
    } else {
        if (count >= MAX_PORTS && unused) {
            TAILQ_REMOVE(&known_ports, unused, link);
            free(unused);
        }
        known = NEW(KnownPort);
        known->host = flow->host;
        known->port = flow->port;
    }
    TAILQ_INSERT_TAIL(&known_ports, known, link);
    known->users++;
    return (Probe){flow, known};
}

static void hang_up(Probe *probe) {
    if (probe->upstream)
        upstream_close(TAKE(probe->upstream));
}

static void probe_end(Probe *probe) {
    hang_up(probe);
    probe->known->users--;
}

/* The result "web server" never expires, so that no later failure can turn an inspected port into a
 * relayed one. */
static ServerKind cached_kind(const ProbeResult *result) {
    bool holds = result->server == SERVER_WEB || (result->server > 0 && clock_now() < result->expires);
    return holds ? (ServerKind)result->server : SERVER_UNKNOWN;
}

static int dial(Probe *probe, Error *err) {
    if (!probe->is_recorded)
        TRY(flow_record(probe->flow, "probe", NULL, err));
    probe->is_recorded = true;
    return probe->upstream ? 0 : upstream_dial(&probe->flow->upstreams, &probe->upstream, err);
}

/* Returns a FirstBytes. */
static int peek_at_guest(Flow *flow, usec_t deadline) {
    char bytes[PEEK_SIZE];
    ssize_t n;
    while ((n = recv(flow->guest.fd, bytes, sizeof(bytes), MSG_PEEK)) < 0 && errno == EAGAIN) {
        int r = fd_wait(flow->guest.fd, POLLIN, deadline);
        if (r < 0)
            return r == -ETIMEDOUT ? FIRST_SILENCE : r;
    }
    if (n <= 0)
        return FIRST_CLOSED;
    Str start = {bytes, (size_t)n};
    if (hello_may_begin(start))
        return FIRST_TLS;
    return sniff_request(&(RequestLine){}, start) ? FIRST_HTTP : FIRST_CLEARTEXT;
}

/* Returns a ServerKind, or -ETIMEDOUT. The kind is SERVER_UNKNOWN if the server closes without sending
 * anything. */
static int read_response(Conn *conn, usec_t deadline) {
    SniffResult response;
    while ((response = sniff_response(buf_str(&conn->in))) == SNIFF_UNCLEAR) {
        int n = conn_fill(conn, deadline);
        if (n == -ECANCELED || (n == -ETIMEDOUT && buf_len(&conn->in) == 0))
            return n;
        if (n <= 0)
            return buf_len(&conn->in) > 0 ? SERVER_OTHER : SERVER_UNKNOWN;
    }
    return response == SNIFF_HTTP ? SERVER_WEB : SERVER_OTHER;
}

/* Returns SERVER_UNKNOWN if there is no greeting. A greeting holds only for the connection that it came
 * on, since a port that is shared between SSH and HTTP greets only silent clients. */
static int await_greeting(Probe *probe, usec_t wait, Error *err) {
    TRY(dial(probe, err));
    int server = read_response(&probe->upstream->conn, after(wait));
    if (server == -ETIMEDOUT)
        return SERVER_UNKNOWN;
    probe->known->greets |= server == SERVER_OTHER;
    return server == SERVER_UNKNOWN ? SERVER_OTHER : server; /* let the guest see it close */
}

/* Returns SERVER_UNKNOWN if the guest speaks first. */
static int await_either(Probe *probe, Error *err) {
    TRY(dial(probe, err));
    struct pollfd ends[] = {{probe->upstream->conn.fd, POLLIN}, {probe->flow->guest.fd, POLLIN}};
    TRY(fds_wait(ends, COUNT(ends), NEVER));
    return conn_is_idle(&probe->upstream->conn) ? SERVER_UNKNOWN : await_greeting(probe, ANSWER_WAIT, err);
}

/* Returns SERVER_UNKNOWN if the server closes without sending anything. Silence means SERVER_OTHER, as
 * many protocols ignore what they cannot parse. */
static int send_request(Probe *probe, bool is_well_formed) {
    const Flow *flow = probe->flow;
    Conn *conn = &probe->upstream->conn;
    _buf_ Buf request = {};
    if (is_well_formed)
        buf_printf(&request, "OPTIONS / HTTP/1.1\r\nHost: %s:%u\r\nUser-Agent: airlock-probe\r\n\r\n",
                   flow->host.name, flow->port);
    else
        buf_append(&request, STR("OPTIONS / airlock-probe HTTP/1.1\r\n\r\n"));
    usec_t deadline = after(ANSWER_WAIT);
    conn_write(conn, buf_str(&request), deadline); /* if that fails, so does reading */
    int server = read_response(conn, deadline);
    return server == -ETIMEDOUT ? SERVER_OTHER : server;
}

/* Some servers finish the handshake without a client's certificate, and then refuse every request. */
static bool rejects_request(Conn *conn) {
    static const Str statuses[] = {STR("400"), STR("401"), STR("403"), STR("495"), STR("496")};
    size_t at = strlen("HTTP/1.1 ");
    for (usec_t deadline = after(ANSWER_WAIT);
         buf_len(&conn->in) < at + 3 && conn_fill(conn, deadline) > 0;) {
    }
    FOR_EACH(status, statuses)
        if (str_equal(str_head(str_skip(buf_str(&conn->in), at), 3), *status))
            return true;
    return false;
}

static int ask_over_tls(Probe *probe, bool is_last_try, Error *err) {
    Flow *flow = probe->flow;
    Conn *conn = &probe->upstream->conn;
    TlsProbe handshake;
    int r =
        tls_probe_upstream(&flow->gateway->tls, conn, &flow->host,
                           (TlsOffer){.http2 = !is_last_try, .name = !probe->omits_name}, &handshake, err);
    if (r == -EPROTO && handshake.wants_certificate)
        return SERVER_CLIENT_CERTIFICATE;
    if (r == -EPROTO && handshake.refuses_http)
        return SERVER_OTHER;
    TRY(r);

    /* A rule for an IP address already allows every site at that address, and few certificates name an
     * address. So there a wrong name is treated like a private CA. */
    if (host_is_address(&flow->host, &(Address){}) ? !handshake.is_trusted || !handshake.names_host
                                                   : !handshake.is_trusted && handshake.names_host)
        return SERVER_PRIVATE_CA;
    if (handshake.wants_certificate && !is_last_try)
        return SERVER_UNKNOWN;
    int server = handshake.offers_http && !handshake.wants_certificate
                     ? SERVER_WEB
                     : TRY(send_request(probe, is_last_try));
    if (handshake.wants_certificate && (server != SERVER_WEB || rejects_request(conn)))
        return SERVER_CLIENT_CERTIFICATE;
    return server == SERVER_WEB && !handshake.is_trusted ? SERVER_WRONG_NAME : server;
}

static int ask(Probe *probe, FirstBytes first_bytes, Error *err) {
    int server = SERVER_UNKNOWN;
    for (unsigned tries = 0; tries < 2 && server == SERVER_UNKNOWN; tries++) {
        TRY(dial(probe, err));
        server =
            first_bytes == FIRST_TLS ? ask_over_tls(probe, tries > 0, err) : send_request(probe, tries > 0);
        hang_up(probe);
    }
    return server ?: SERVER_OTHER;
}

/* A server that routes by SNI may send a client that gives no name to a web server. */
static int ask_with_and_without_name(Probe *probe, ProbeResult *result, Error *err) {
    int server = TRY(ask(probe, FIRST_TLS, err));
    result->needs_name = false;
    if (server == SERVER_WEB || server == SERVER_WRONG_NAME ||
        host_is_address(&probe->flow->host, &(Address){}))
        return server;
    probe->omits_name = true;
    int nameless = ask(probe, FIRST_TLS, NULL);
    result->needs_name = nameless < 0 || nameless == SERVER_WEB || nameless == SERVER_WRONG_NAME;
    return nameless == -ECANCELED ? nameless : server;
}

/* Connections that arrive together share one probe. */
static int probe_or_recall(Probe *probe, FirstBytes first_bytes, Error *err) {
    ProbeResult *result = &probe->known->results[first_bytes];
    int server = SERVER_UNKNOWN;
    if (first_bytes == FIRST_CLEARTEXT && !cached_kind(result) && !result->is_probing &&
        (server = await_greeting(probe, probe->known->greets ? ANSWER_WAIT : GREETING_WAIT, err)))
        return server;

    while (result->is_probing) {
        hang_up(probe); /* the server may take one connection at a time */
        TRY(cond_wait(&result->probed, NEVER));
        if (result->server < 0 && result->server != -ECANCELED)
            return fail(err, result->server, "%s", result->failure.message);
    }
    if ((server = (int)cached_kind(result)))
        return server;

    result->is_probing = true;
    result->server = first_bytes == FIRST_TLS ? ask_with_and_without_name(probe, result, err)
                                              : ask(probe, first_bytes, err);
    result->failure = *err;
    result->expires = after(RESULT_LIFE);
    result->is_probing = false;
    cond_broadcast(&result->probed);
    return result->server;
}

/* Whether the port is known to wait for its clients, so that there is no greeting to listen for. */
static bool is_passive(const KnownPort *known) {
    return !known->greets && (cached_kind(&known->results[FIRST_TLS]) ||
                              cached_kind(&known->results[FIRST_CLEARTEXT]) == SERVER_WEB);
}

int probe_expects_web(Flow *flow) {
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    const KnownPort *known = probe.known;
    int first_bytes = TRY(peek_at_guest(flow, after(known->greets       ? 0
                                                    : is_passive(known) ? IDLE_WAIT
                                                                        : GUEST_WAIT)));
    if (first_bytes == FIRST_CLEARTEXT || first_bytes == FIRST_TLS)
        return cached_kind(&known->results[first_bytes]) == SERVER_WEB;
    return first_bytes == FIRST_HTTP || is_passive(known);
}

static int identify(Probe *probe, Error *err) {
    int first_bytes;
    while ((first_bytes = TRY(peek_at_guest(probe->flow, clock_now()))) == FIRST_SILENCE) {
        int server = await_either(probe, err);
        if (server != SERVER_UNKNOWN)
            return server;
    }
    if (first_bytes == FIRST_CLOSED) /* it will send nothing, but may be waiting for a greeting */
        return await_greeting(probe, ANSWER_WAIT, err) ?: SERVER_WEB;
    if (first_bytes == FIRST_HTTP)
        return SERVER_WEB;
    int server = TRY(probe_or_recall(probe, first_bytes, err));
    probe->flow->needs_name = probe->known->results[first_bytes].needs_name;
    return server;
}

int probe_server(Flow *flow, Upstream **ret, Error *err) {
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    int server = TRY(identify(&probe, err));
    *ret = server == SERVER_WEB ? NULL : TAKE(probe.upstream);
    return server;
}

int probe_awaits_greeting(Flow *flow) {
    if (TRY(peek_at_guest(flow, after(LONG_SILENCE))) != FIRST_SILENCE)
        return 0;
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    return await_greeting(&probe, GREETING_WAIT, &(Error){}) == SERVER_OTHER && probe.known->greets;
}
