/* The guest must not be able to avoid inspection, so it is the server that is asked, and on connections that
 * carry nothing of the guest's. The guest's first bytes only choose the question:
 *
 * - An HTTP request needs none. It is inspected.
 * - For TLS, the gateway shakes hands itself. ALPN, or else the answer to a request, shows a web server. The
 *   handshake also shows when inspecting could not work: a private CA, or a demand for a client certificate.
 * - For anything else, or silence, the gateway listens first. SSH, MySQL and SMTP greet their clients, and
 *   that very connection is then relayed. A server that does not greet is sent a request.
 *
 * The request is malformed on purpose, so that a web server answers it without troubling its application. It
 * has no Host, which Redis would log as an attack. A well-formed one follows only if that settles nothing.
 *
 * A probe that fails is an error, and never a reason to relay. Findings are kept, for TLS and for cleartext
 * apart, since a port may serve both. */
#include "gateway/probe.h"

#include "base/alloc.h"
#include "gateway/sniff.h"
#include "gateway/tls/client_hello.h"

#define GUEST_WAIT (1 * SEC)
#define GREETING_WAIT (500 * MSEC)
#define ANSWER_WAIT (5 * SEC)
#define LONG_SILENCE (10 * SEC)
#define IDLE_WAIT (3 * MINUTE)
#define FINDING_LIFE (10 * MINUTE)

enum {
    MAX_PORTS = 1024,
    PEEK_SIZE = 4 * KIB,
};

typedef enum {
    OPENING_CLEARTEXT,
    OPENING_TLS,
    OPENING_HTTP,
    OPENING_SILENCE,
    OPENING_CLOSED,
} Opening;

typedef struct {
    int service; /* or why the last probe failed */
    Error failure;
    bool needs_name;
    usec_t expires;
    bool is_probing;
    Cond probed;
} Finding;

typedef struct KnownPort {
    Host host;
    uint16_t port;
    Finding findings[OPENING_TLS + 1];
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

/* A web server is not asked again, so that no later trouble can turn its port into a relayed one. */
static Service recall(const Finding *finding) {
    bool holds = finding->service == SERVICE_WEB || (finding->service > 0 && clock_now() < finding->expires);
    return holds ? (Service)finding->service : SERVICE_UNKNOWN;
}

static int dial(Probe *probe, Error *err) {
    if (!probe->is_recorded)
        TRY(flow_record(probe->flow, "probe", NULL, err));
    probe->is_recorded = true;
    return probe->upstream ? 0 : upstream_dial(probe->flow, &probe->upstream, err);
}

/* Returns an Opening. */
static int peek_at_guest(Flow *flow, usec_t deadline) {
    char bytes[PEEK_SIZE];
    ssize_t n;
    while ((n = recv(flow->guest.fd, bytes, sizeof(bytes), MSG_PEEK)) < 0 && errno == EAGAIN) {
        int r = fd_wait(flow->guest.fd, POLLIN, deadline);
        if (r < 0)
            return r == -ETIMEDOUT ? OPENING_SILENCE : r;
    }
    if (n <= 0)
        return OPENING_CLOSED;
    Str start = {bytes, (size_t)n};
    if (hello_may_begin(start))
        return OPENING_TLS;
    return sniff_request(&(RequestLine){}, start) ? OPENING_HTTP : OPENING_CLEARTEXT;
}

/* Returns a Service, which is SERVICE_UNKNOWN if the server hangs up with no word, or -ETIMEDOUT. */
static int read_answer(Conn *conn, usec_t deadline) {
    Answer answer;
    while ((answer = sniff_answer(buf_str(&conn->in))) == ANSWER_UNCLEAR) {
        int n = conn_fill(conn, deadline);
        if (n == -ECANCELED || (n == -ETIMEDOUT && buf_len(&conn->in) == 0))
            return n;
        if (n <= 0)
            return buf_len(&conn->in) > 0 ? SERVICE_OTHER : SERVICE_UNKNOWN;
    }
    return answer == ANSWER_HTTP ? SERVICE_WEB : SERVICE_OTHER;
}

/* Returns SERVICE_UNKNOWN if there is no greeting. One tells only of the connection that it came on: a port
 * that is shared between SSH and the web greets just those who are silent. */
static int await_greeting(Probe *probe, usec_t wait, Error *err) {
    TRY(dial(probe, err));
    int service = read_answer(&probe->upstream->conn, after(wait));
    if (service == -ETIMEDOUT)
        return SERVICE_UNKNOWN;
    probe->known->greets |= service == SERVICE_OTHER;
    return service == SERVICE_UNKNOWN ? SERVICE_OTHER : service; /* the guest is to see it hang up */
}

/* Returns SERVICE_UNKNOWN if the guest is the first to speak. */
static int await_either(Probe *probe, Error *err) {
    TRY(dial(probe, err));
    struct pollfd ends[] = {{probe->upstream->conn.fd, POLLIN}, {probe->flow->guest.fd, POLLIN}};
    TRY(fds_wait(ends, COUNT(ends), NEVER));
    return conn_is_idle(&probe->upstream->conn) ? SERVICE_UNKNOWN : await_greeting(probe, ANSWER_WAIT, err);
}

/* Returns SERVICE_UNKNOWN if the server hangs up with no word. Silence is an answer: many protocols have no
 * other. */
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
    int service = read_answer(conn, deadline);
    return service == -ETIMEDOUT ? SERVICE_OTHER : service;
}

/* Some servers finish the handshake without a client's certificate, and then refuse every request. */
static bool turns_away(Conn *conn) {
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
    TlsTrial trial;
    int r = tls_try_upstream(&flow->gateway->tls, conn, &flow->host,
                             (TlsOffer){.http2 = !is_last_try, .name = !probe->omits_name}, &trial, err);
    if (r == -EPROTO && trial.wants_certificate)
        return SERVICE_CLIENT_CERTIFICATE;
    if (r == -EPROTO && trial.refuses_http)
        return SERVICE_OTHER;
    TRY(r);

    /* An address has no neighbours to keep the guest from, and few certificates name one. */
    if (host_is_address(&flow->host, &(Address){}) ? !trial.is_trusted || !trial.names_host
                                                   : !trial.is_trusted && trial.names_host)
        return SERVICE_PRIVATE_CA;
    if (trial.wants_certificate && !is_last_try)
        return SERVICE_UNKNOWN;
    int service =
        trial.offers_http && !trial.wants_certificate ? SERVICE_WEB : TRY(send_request(probe, is_last_try));
    if (trial.wants_certificate && (service != SERVICE_WEB || turns_away(conn)))
        return SERVICE_CLIENT_CERTIFICATE;
    return service == SERVICE_WEB && !trial.is_trusted ? SERVICE_MISNAMED : service;
}

static int ask(Probe *probe, Opening opening, Error *err) {
    int service = SERVICE_UNKNOWN;
    for (unsigned tries = 0; tries < 2 && service == SERVICE_UNKNOWN; tries++) {
        TRY(dial(probe, err));
        service =
            opening == OPENING_TLS ? ask_over_tls(probe, tries > 0, err) : send_request(probe, tries > 0);
        hang_up(probe);
    }
    return service ?: SERVICE_OTHER;
}

/* A server that routes by SNI may send a client that gives no name to a web server. */
static int ask_with_and_without_name(Probe *probe, Finding *finding, Error *err) {
    int service = TRY(ask(probe, OPENING_TLS, err));
    finding->needs_name = false;
    if (service == SERVICE_WEB || service == SERVICE_MISNAMED ||
        host_is_address(&probe->flow->host, &(Address){}))
        return service;
    probe->omits_name = true;
    int nameless = ask(probe, OPENING_TLS, NULL);
    finding->needs_name = nameless < 0 || nameless == SERVICE_WEB || nameless == SERVICE_MISNAMED;
    return nameless == -ECANCELED ? nameless : service;
}

/* Connections that arrive together share one probe. */
static int find(Probe *probe, Opening opening, Error *err) {
    Finding *finding = &probe->known->findings[opening];
    int service = SERVICE_UNKNOWN;
    if (opening == OPENING_CLEARTEXT && !recall(finding) && !finding->is_probing &&
        (service = await_greeting(probe, probe->known->greets ? ANSWER_WAIT : GREETING_WAIT, err)))
        return service;

    while (finding->is_probing) {
        hang_up(probe); /* the server may take one connection at a time */
        TRY(cond_wait(&finding->probed, NEVER));
        if (finding->service < 0 && finding->service != -ECANCELED)
            return fail(err, finding->service, "%s", finding->failure.message);
    }
    if ((service = (int)recall(finding)))
        return service;

    finding->is_probing = true;
    finding->service =
        opening == OPENING_TLS ? ask_with_and_without_name(probe, finding, err) : ask(probe, opening, err);
    finding->failure = *err;
    finding->expires = after(FINDING_LIFE);
    finding->is_probing = false;
    cond_broadcast(&finding->probed);
    return finding->service;
}

/* Whether the port is known to wait for its clients, so that there is no greeting to listen for. */
static bool is_passive(const KnownPort *known) {
    return !known->greets && (recall(&known->findings[OPENING_TLS]) ||
                              recall(&known->findings[OPENING_CLEARTEXT]) == SERVICE_WEB);
}

int probe_expects_web(Flow *flow) {
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    const KnownPort *known = probe.known;
    int opening = TRY(peek_at_guest(flow, after(known->greets       ? 0
                                                : is_passive(known) ? IDLE_WAIT
                                                                    : GUEST_WAIT)));
    if (opening == OPENING_CLEARTEXT || opening == OPENING_TLS)
        return recall(&known->findings[opening]) == SERVICE_WEB;
    return opening == OPENING_HTTP || is_passive(known);
}

static int identify(Probe *probe, Error *err) {
    int opening;
    while ((opening = TRY(peek_at_guest(probe->flow, clock_now()))) == OPENING_SILENCE) {
        int service = await_either(probe, err);
        if (service != SERVICE_UNKNOWN)
            return service;
    }
    if (opening == OPENING_CLOSED) /* it will send nothing, but may be waiting for a greeting */
        return await_greeting(probe, ANSWER_WAIT, err) ?: SERVICE_WEB;
    if (opening == OPENING_HTTP)
        return SERVICE_WEB;
    int service = TRY(find(probe, opening, err));
    probe->flow->needs_name = probe->known->findings[opening].needs_name;
    return service;
}

int probe_service(Flow *flow, Upstream **ret, Error *err) {
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    int service = TRY(identify(&probe, err));
    *ret = service == SERVICE_WEB ? NULL : TAKE(probe.upstream);
    return service;
}

int probe_awaits_greeting(Flow *flow) {
    if (TRY(peek_at_guest(flow, after(LONG_SILENCE))) != OPENING_SILENCE)
        return 0;
    _cleanup_(probe_end) Probe probe = probe_begin(flow);
    return await_greeting(&probe, GREETING_WAIT, &(Error){}) == SERVICE_OTHER && probe.known->greets;
}
