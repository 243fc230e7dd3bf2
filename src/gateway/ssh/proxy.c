/* The guest's first attempt to sign in succeeds, whatever its method, but only once the gateway has signed in
 * to the real server as the same user. After that the two connections are joined channel by channel; see
 * bridge.h. */
#include "gateway/ssh/proxy.h"

#include <libssh/server.h>

#include "gateway/ssh/channel.h"
#include "gateway/ssh/client.h"
#include "gateway/ssh/pipe.h"

/* How long what the guest sent last may take to reach the server, once the guest has gone. */
#define DRAIN_TIMEOUT (1 * MINUTE)

/* How long the guest may take to read what it has been sent, once the connection is cut. */
#define FLUSH_TIMEOUT (10 * SEC)

/* OpenSSH says that it has stopped reading only to a server of that name. */
#define BANNER "OpenSSH_9.2 Airlock"

/* A group exchange is left out, as it reads a file. */
#define KEY_EXCHANGES                                                                                      \
    "curve25519-sha256,curve25519-sha256@libssh.org,ecdh-sha2-nistp256,ecdh-sha2-nistp384,diffie-hellman-" \
    "group14-sha256"

enum {
    MAX_BACKLOG = 4 * MIB /* a peer that asks for answers and reads none is no longer read itself */
};

DEFINE_CLEANUP(ssh_bind, ssh_bind_free)

static int exchange_keys(Flow *flow, SshLink *guest, usec_t deadline, Error *err) {
    *guest = (SshLink){&flow->guest};
    ssh_link_open(guest);
    _cleanup_(ssh_bind_freep) ssh_bind settings = ssh_bind_new();
    ssh_key host_key; /* `settings` takes it over */
    if (!settings ||
        ssh_pki_import_privkey_base64(flow->gateway->ssh_host_key, NULL, NULL, NULL, &host_key) != SSH_OK ||
        ssh_bind_options_set(settings, SSH_BIND_OPTIONS_IMPORT_KEY, host_key) != SSH_OK ||
        ssh_bind_options_set(settings, SSH_BIND_OPTIONS_PROCESS_CONFIG, &(bool){false}) != SSH_OK ||
        ssh_bind_options_set(settings, SSH_BIND_OPTIONS_BANNER, BANNER) != SSH_OK ||
        ssh_bind_options_set(settings, SSH_BIND_OPTIONS_KEY_EXCHANGE, KEY_EXCHANGES) != SSH_OK ||
        ssh_bind_accept_fd(settings, guest->session, guest->socket.number) != SSH_OK)
        return fail(err, -EIO, "cannot start SSH with the gateway's host key");

    int status;
    while ((status = ssh_handle_key_exchange(guest->session)) == SSH_AGAIN)
        if (ssh_link_step(guest, deadline, err) < 0 && !ssh_link_has_failed(guest))
            return fail(err, -ECANCELED, "the client has gone");
    if (status != SSH_OK)
        return fail(err, -EPROTO,
                    "a secret for SSH goes to that port, and the client's handshake failed: %.300s",
                    ssh_get_error(guest->session));
    return 0;
}

void ssh_proxy_show_host_key(Flow *flow) {
    _cleanup_(ssh_link_free) SshLink guest = {};
    if (flow->gateway->ssh_host_key && rate_limit_wait(&flow->gateway->cheap_events) == 0)
        exchange_keys(flow, &guest, after(SIGN_IN_TIMEOUT), NULL);
}

static int await_attempt(SshLink *guest, usec_t deadline, ssh_message *ret, Error *err) {
    for (;;) {
        _cleanup_(ssh_message_freep) ssh_message request = ssh_link_next_message(guest);
        if (request && ssh_message_type(request) == SSH_REQUEST_AUTH) {
            *ret = TAKE(request);
            return 0;
        }
        if (request)
            ssh_message_reply_default(request);
        else if (ssh_link_step(guest, deadline, err) < 0)
            return fail(err, -ECANCELED, "the client has gone");
    }
}

static int sign_in(SshBridge *bridge, Permit *permit, Error *err) {
    Session *session = &bridge->session;
    _cleanup_(ssh_message_freep) ssh_message attempt = NULL;
    usec_t deadline = after(SIGN_IN_TIMEOUT);
    TRY(exchange_keys(session->flow, &bridge->guest, deadline, err));
    TRY(await_attempt(&bridge->guest, deadline, &attempt, err));
    TRY(session_choose_secret(session, str_from(ssh_message_auth_user(attempt)), err));
    TRY(session_request(session, permit, (Operation){OPERATION_SIGN_IN}, err));
    TRY(ssh_client_sign_in(session, &bridge->server, err));
    ssh_message_auth_reply_success(attempt, false);
    return 0;
}

static void dispatch(SshBridge *bridge, SshLink *link, ssh_message request) {
    int type = ssh_message_type(request);
    if (type == SSH_REQUEST_CHANNEL_OPEN) {
        ssh_channel_begin(bridge, link, request);
    } else if (link == &bridge->guest && type == SSH_REQUEST_CHANNEL) {
        ssh_channel_deliver(bridge, request);
    } else if (link == &bridge->guest && type == SSH_REQUEST_GLOBAL) {
        ssh_requests_add(bridge, &bridge->global_requests, request);
    } else {
        ssh_message_reply_default(request);
        ssh_message_free(request);
    }
}

typedef struct {
    SshBridge *bridge;
    SshLink *link;
} Side;

/* A peer that has gone leaves its channels to pass on what it has sent. Anything else ends the connection at
 * once. */
static void end_side(const Side *side, int result, const Error *why) {
    if (result == -ECONNRESET)
        side->link->has_ended = true;
    else if (result != -ECANCELED)
        ssh_bridge_fail(side->bridge, result, why);
    cond_broadcast(&side->bridge->changed);
}

static int read_requests(SshBridge *bridge, SshLink *link, Error *err) {
    for (;;) {
        for (ssh_message request; (request = ssh_link_next_message(link));)
            dispatch(bridge, link, request);
        cond_broadcast(&bridge->changed);
        if (ssh_link_has_failed(link) || buf_len(&link->socket.in) > 0)
            return -ECONNRESET;
        while (ssh_link_backlog(link) > MAX_BACKLOG || ssh_link_is_overfull(link))
            TRY(cond_wait(&bridge->changed, NEVER));
        TRY(ssh_link_receive(link, NEVER, err));
    }
}

static void run_reader(void *argument) {
    const Side *side = argument;
    Error why = {};
    end_side(side, read_requests(side->bridge, side->link, &why), &why);
}

/* If the peer has closed, the reader finds that out too, after it has read the rest. */
static void run_writer(void *argument) {
    const Side *side = argument;
    Error why = {};
    int r;
    do {
        r = ssh_link_send(side->link, NEVER, &why);
        cond_broadcast(&side->bridge->changed);
    } while (r == 0 && (r = cond_wait(&side->link->socket.written, NEVER)) == 0);
    if (r != -ECONNRESET || ssh_link_backlog(side->link) > MAX_BACKLOG)
        end_side(side, r, &why);
}

/* `ssh -R`. The permit lasts as long as the connection. */
static bool listen_remotely(SshBridge *bridge, Permit *permit, ssh_message request, int *bound) {
    const char *address = ssh_message_global_request_address(request);
    int port = ssh_message_global_request_port(request);
    ssh_session server = bridge->server.session;
    Permit *asked = permit->is_listed ? &(Permit){} : permit;
    int r =
        session_request(&bridge->session, asked, (Operation){OPERATION_FORWARD, FORWARD_REMOTE}, &(Error){});
    if (asked != permit)
        permit_release(asked);
    if (r < 0)
        return false;
    return ssh_message_subtype(request) == SSH_GLOBAL_REQUEST_TCPIP_FORWARD
               ? SSH_AGREES(bridge, &bridge->server, ssh_channel_listen_forward(server, address, port, bound))
               : SSH_AGREES(bridge, &bridge->server, ssh_channel_cancel_forward(server, address, port));
}

/* libssh answers all but those about remote forwarding itself. */
static void answer_global_requests(void *argument) {
    SshBridge *bridge = argument;
    _permit_ Permit permit = {};
    do {
        for (ssh_message request; (request = ssh_requests_take(&bridge->global_requests));
             ssh_message_free(request)) {
            int bound = 0;
            if (listen_remotely(bridge, &permit, request, &bound))
                ssh_message_global_request_reply_success(request, (uint16_t)bound);
            else
                ssh_message_reply_default(request);
        }
    } while (cond_wait(&bridge->changed, NEVER) == 0);
}

static bool is_over(const SshBridge *bridge) {
    const SshLink *guest = &bridge->guest, *server = &bridge->server,
                  *other = guest->has_ended ? server : guest;
    return (guest->has_ended || server->has_ended) && LIST_EMPTY(&bridge->channels) &&
           (other->has_ended || ssh_link_backlog(other) == 0);
}

static int run_bridge(SshBridge *bridge, Error *err) {
    Side sides[] = {{bridge, &bridge->guest}, {bridge, &bridge->server}};
    FiberGroup fibers = {}, guest_writer = {};
    FOR_EACH(side, sides) {
        fiber_spawn(&fibers, run_reader, side);
        fiber_spawn(side->link == &bridge->guest ? &guest_writer : &fibers, run_writer, side);
    }
    fiber_spawn(&fibers, answer_global_requests, bridge);

    int r = 0;
    for (usec_t deadline = NEVER; r == 0 && bridge->result == 0 && !is_over(bridge);) {
        deadline = bridge->guest.has_ended ? MIN(deadline, after(DRAIN_TIMEOUT)) : NEVER;
        r = cond_wait(&bridge->changed, deadline);
    }
    r = bridge->result ?: r == -ECANCELED ? r : 0;
    error_format(err, "%s", bridge->result ? bridge->error.message : "the server has closed the connection");

    /* The readers go first, as they start channels. */
    fiber_group_cancel(&bridge->channel_fibers);
    fiber_group_stop(&fibers);
    fiber_group_stop(&bridge->channel_fibers);

    /* The guest can be told why only between two packets. */
    for (usec_t deadline = after(FLUSH_TIMEOUT); !bridge->guest.has_ended && guest_writer.count > 0 &&
                                                 ssh_link_backlog(&bridge->guest) > 0 &&
                                                 cond_wait(&bridge->changed, deadline) == 0;) {
    }
    fiber_group_stop(&guest_writer);
    ssh_requests_free(&bridge->global_requests);
    bridge->session.has_logged_refusal = false;
    return r;
}

int ssh_proxy_serve(Flow *flow, Error *err) {
    SshBridge bridge = {.session.flow = flow};
    Permit permit = {};
    int r = sign_in(&bridge, &permit, err) ?: run_bridge(&bridge, err);
    if (r == 0)
        ssh_link_disconnect(&bridge.server, "the client has closed the connection");
    ssh_link_free(&bridge.server);
    upstream_pool_close(&flow->upstreams);

    const Error *why = flow->in_flight.check_result < 0 ? &flow->in_flight.check_error : err;
    _free_ char *reason = xasprintf("airlock: %s", why->message);
    ssh_link_disconnect(&bridge.guest, reason);
    ssh_link_free(&bridge.guest);
    permit_release(&permit);
    return session_end(&bridge.session, r);
}
