#include "uplink/enrol.h"

#include "base/alloc.h"
#include "base/log.h"
#include "http/http1_io.h"
#include "http/url.h"
#include "policy/host.h"
#include "protocol/peer.h"

#define REQUEST_TIMEOUT (10 * SEC)
#define ENROLMENT_TIME (20 * SEC)
#define RETRY_TIME (1 * SEC)

enum {
    MAX_DESCRIPTION = 256 * KIB
};

static int start_unverified_tls(Conn *conn, const char *name, usec_t deadline) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_client_method());
    SSL *session = SSL_new(context);
    if (!session)
        return -ENOMEM;
    tls_expect_name(session, name); /* which sets the name that a proxy routes by */
    SSL_set_connect_state(session);
    return conn_start_tls(conn, session, deadline);
}

/* Returns the status. */
static int get(Conn *conn, const WebUrl *url, bool is_tls, Str ca_digest, Buf *body) {
    usec_t deadline = after(REQUEST_TIMEOUT);
    Str prefix = url_path(url->rest);
    str_strip_suffix(&prefix, STR("/"));
    _free_ char *target = xasprintf("%.*s/v1/fleet/%.*s", STR_ARG(prefix), STR_ARG(ca_digest));
    _head_ HttpHead request = {STR("GET"), str_from(target)}, response = {};
    http_add_field(&request, STR("Host"), url->authority);
    TRY(is_tls ? start_unverified_tls(conn, url->host.name, deadline) : 0);
    TRY(http_send_head(conn, &request, deadline));
    TRY(http_read_response(conn, request.method, &response, deadline, NULL));
    _body_ HttpBody content = http_body_start(&response);
    TRY(http_read_body(conn, &content, MAX_DESCRIPTION, body, deadline, NULL));
    return (int)response.status;
}

int fleet_discover(const char *text, Str ca_digest, json_t **ret, Error *err) {
    WebUrl url;
    bool is_tls = TRY(url_parse_web(str_from(text), &url, err));
    _free_ char *address = xasprintf("%s:%u", url.host.name, url.port);
    _conn_ Conn conn = {.fd = TRY(fleet_dial(address, err))};
    _buf_ Buf body = {};
    json_auto_t *fleet = NULL;
    int status = get(&conn, &url, is_tls, ca_digest, &body);
    if (status < 0)
        return fail(err, ERR_UNAVAILABLE, "cannot ask %s for the fleet: %s; check whether it needs %s", text,
                    error_text(status), is_tls ? "http://" : "https://");
    json_parse_object(buf_str(&body), &fleet, NULL);
    if (status != 200)
        return fail(err, status >= 500 ? ERR_UNAVAILABLE : -EINVAL, "%s answered %d: %.400s", text, status,
                    json_string_value(json_object_get(json_object_get(fleet, "error"), "message"))
                        ?: "check that it is a control server's URL");

    _cleanup_(X509_freep) X509 *ca = tls_parse_certificate(str_from(json_text(fleet, "pem")));
    if (!ca || !str_equal(str_from(public_key_digest(X509_get0_pubkey(ca)).hex), ca_digest) ||
        json_array_append_new(json_object_get(fleet, "controls"), json_string(address)) < 0)
        return fail(err, -EPROTO, "%s is not the fleet that the join token is for; check both", text);
    *ret = TAKE(fleet);
    return 0;
}

static int enrol_at(Identity *identity, SSL_CTX *tls, const char *address, Str secret, Error *err) {
    static const PeerProtocol protocol = {};
    _conn_ Conn conn = CONN_CLOSED;
    _buf_ Buf key = {};
    _peer_message_ PeerMessage reply = {};
    TRY(fleet_connect(tls, address, CONTROL_TLS_NAME, &conn, err));
    _peer_ Peer *control = peer_new(&conn, "the control server", &protocol, NULL);
    public_key_append(&key, identity->own.key);
    json_t *body = json_pack("{ss%, ss, ss}", "token", secret.ptr, secret.len, "name",
                             identity->membership.name, "key", buf_cstr(&key));
    TRY(peer_call(control, "enrol", &(PeerMessage){body}, &reply, REQUEST_TIMEOUT, err));
    return identity_set_certificate(identity, reply.body, err);
}

static int try_to_enrol(Identity *identity, const JoinToken *token, Error *err) {
    json_auto_t *fleet = NULL;
    _cleanup_(SSL_CTX_freep) SSL_CTX *tls = NULL;
    TRY(fleet_discover(identity->membership.url, token->ca_digest, &fleet, err));
    TRY(fleet_tls_context_new(STR(""), str_from(json_text(fleet, "pem")), &tls, err));
    const json_t *controls = json_object_get(fleet, "controls");
    int r = ERR_UNAVAILABLE;
    for (size_t i = 0; i < json_array_size(controls) && r == ERR_UNAVAILABLE; i++)
        r = enrol_at(identity, tls, json_string_value(json_array_get(controls, i)) ?: "", token->secret, err);
    return r;
}

int uplink_enrol(Identity *identity, Str text, Error *err) {
    JoinToken token;
    if (text.len == 0)
        return fail(
            err, ERR_UNAUTHENTICATED,
            "the node has no certificate, or it has expired; start it with a token in AIRLOCK_JOIN_TOKEN");
    TRY(join_token_parse(text, &token, err));
    for (usec_t deadline = after(ENROLMENT_TIME);;) {
        int r = try_to_enrol(identity, &token, err);
        if (r == 0)
            log_line("enrolled as the node %s", identity->membership.name);
        if (r != ERR_UNAVAILABLE || clock_now() >= deadline)
            return r < 0 ? fail_context(err, r, "cannot join the fleet") : 0;
        TRY(fiber_sleep(RETRY_TIME));
    }
}
