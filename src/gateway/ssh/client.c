/* libssh signs with a key that it does not have only through an agent. So the gateway plays an agent that has
 * one key, and gets each signature from the vault. */
#include "gateway/ssh/client.h"

#include "crypto/primitives.h"
#include "gateway/ssh/host_proof.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"

#define VAULT_TIMEOUT (1 * MINUTE)

/* AES first, as processors have instructions for it. */
#define CIPHERS                                                                                          \
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-ctr,aes192-ctr," \
    "aes256-ctr"

enum {
    MAX_KEY_EXCHANGE = 1 * MIB,

    /* draft-ietf-sshm-ssh-agent */
    AGENT_FAILURE = 5,
    AGENT_LIST_KEYS = 11,
    AGENT_KEYS,
    AGENT_SIGN,
    AGENT_SIGNATURE,
};

typedef struct {
    SshBuffers socket; /* must be first */
    Session *session;
    Buf key_exchange; /* the server's side of it */
    HostProof proof;
    Buf public_key;
    int result;
    Error error;
} Agent;

static void agent_free(Agent *agent) {
    ssh_buffers_free(&agent->socket);
    buf_free(&agent->key_exchange);
    buf_free(&agent->public_key);
}

static json_t *in_base64(Str bytes) {
    _buf_ Buf text = {};
    base64_encode(&text, bytes);
    return json_string(buf_cstr(&text));
}

static int sign(Agent *agent, Str data, Buf *out, Error *err) {
    const Flow *flow = agent->session->flow;
    _message_ Message reply = {};
    _buf_ Buf signature = {};
    json_t *request =
        json_pack("{ss, ss, si, so, so, so}", "name", agent->session->secret, "host", flow->host.name, "port",
                  flow->port, "data", in_base64(data), "host_key", in_base64(agent->proof.host_key),
                  "host_signature", in_base64(agent->proof.signature));
    TRY(rpc_call(flow->gateway->vault, "sign", &(Message){.body = request}, &reply, VAULT_TIMEOUT, err));
    base64_decode(&signature, str_from(json_text(reply.body, "signature")));
    buf_put_uint(out, AGENT_SIGNATURE, 1);
    buf_put_blob(out, buf_str(&signature));
    return 0;
}

static void answer_as_agent(SshBuffers *socket) {
    Agent *agent = (Agent *)socket;
    _buf_ Buf answer = {};
    Reader request = {.rest = read_blob(&(Reader){.rest = buf_str(&socket->out)})};
    uint8_t type = read_u8(&request);
    if (type == AGENT_LIST_KEYS) {
        buf_put_uint(&answer, AGENT_KEYS, 1);
        buf_put_uint(&answer, 1, 4);
        buf_put_blob(&answer, buf_str(&agent->public_key));
        buf_put_blob(&answer, STR("airlock"));
    } else if (type == AGENT_SIGN) {
        read_blob(&request); /* the key */
        agent->result = sign(agent, read_blob(&request), &answer, &agent->error);
    }
    buf_clear(&socket->out);
    buf_put_blob(&socket->in, buf_len(&answer) > 0 ? buf_str(&answer) : (Str){(char[]){AGENT_FAILURE}, 1});
}

/* So that a server with several keys shows one that is pinned. */
static int ask_for_pinned_keys(Session *session, SshLink *link, Error *err) {
    const Credential *secret;
    _buf_ Buf algorithms = {};
    TRY(session_get_secret(session, &secret, err));
    const json_t *pins = pins_of_host(secret->host_keys, &session->flow->host, session->flow->port);
    for (size_t i = 0; i < json_array_size(pins); i++) {
        _buf_ Buf blob = {};
        base64_decode(&blob, json_str(json_array_get(pins, i)));
        ssh_algorithms_append(&algorithms, buf_str(&blob));
    }
    if (buf_len(&algorithms) == 0 ||
        ssh_options_set(link->session, SSH_OPTIONS_HOSTKEYS, buf_cstr(&algorithms) + 1) < 0)
        return fail(err, -EACCES, "the secret %s pins no host key for %s; store it again with --known-hosts",
                    session->secret, session->flow->host.name);
    return 0;
}

static int fail_in_library(const Session *session, const SshLink *link, Error *err) {
    return fail(err, -EPROTO, "SSH with %s failed: %.400s", session->flow->host.name,
                ssh_get_error(link->session));
}

static int exchange_keys(Agent *agent, SshLink *link, usec_t deadline, Error *err) {
    ssh_options_set(link->session, SSH_OPTIONS_FD, &link->socket.number);
    ssh_options_set(link->session, SSH_OPTIONS_CIPHERS_C_S, CIPHERS);
    ssh_options_set(link->session, SSH_OPTIONS_CIPHERS_S_C, CIPHERS);
    link->copy = &agent->key_exchange;
    int status, r = 0;
    while ((status = ssh_connect(link->session)) == SSH_AGAIN && buf_len(link->copy) <= MAX_KEY_EXCHANGE &&
           (r = ssh_link_step(link, deadline, err)) == 0) {
    }
    link->copy = NULL;
    if (r < 0 && !ssh_link_has_failed(link))
        return r;
    if (status != SSH_OK)
        return fail_in_library(agent->session, link, err);
    if (host_proof_find(buf_str(&agent->key_exchange), &agent->proof) < 0)
        return fail(err, -EPROTO, "the key exchange with %s is malformed", agent->session->flow->host.name);
    return 0;
}

/* The key that counts is the one whose signature libssh has verified. */
static int check_host_key(Agent *agent, SshLink *link, Error *err) {
    Session *session = agent->session;
    const Flow *flow = session->flow;
    const Credential *secret;
    _cleanup_(ssh_key_freep) ssh_key key = NULL;
    _free_ char *text = NULL;
    _buf_ Buf blob = {};
    if (ssh_get_server_publickey(link->session, &key) != SSH_OK ||
        ssh_pki_export_pubkey_base64(key, &text) != SSH_OK || base64_decode(&blob, str_from(text)) < 0)
        return fail_in_library(session, link, err);
    TRY(session_get_secret(session, &secret, err));
    if (!pins_have_key(secret->host_keys, &flow->host, flow->port, buf_str(&blob)))
        return fail(
            err, -EACCES,
            "the host key of %s:%u is %s, which the secret %s does not pin, so nothing was sent; if the host "
            "really has a new key, store the secret again",
            flow->host.name, flow->port, ssh_fingerprint(buf_str(&blob)).text, session->secret);
    buf_move(&session->host_key, &blob);
    return base64_decode(&agent->public_key, json_str(secret->public_key));
}

int ssh_client_sign_in(Session *session, SshLink *link, Error *err) {
    Flow *flow = session->flow;
    _cleanup_(agent_free) Agent agent = {.socket.fill = answer_as_agent, .session = session};
    Upstream *upstream;
    TRY(upstream_dial(&flow->upstreams, &upstream, err));
    *link = (SshLink){&upstream->conn, flow->gateway};
    ssh_link_open(link);
    usec_t deadline = after(SIGN_IN_TIMEOUT);
    TRY(ask_for_pinned_keys(session, link, err));
    TRY(exchange_keys(&agent, link, deadline, err));
    TRY(check_host_key(&agent, link, err));

    int status;
    ssh_set_agent_socket(link->session, ssh_buffers_open(&agent.socket));
    while ((status = ssh_userauth_agent(link->session, session->user)) == SSH_AUTH_AGAIN)
        TRY(ssh_link_step(link, deadline, err));
    if (agent.result < 0)
        return fail(err, agent.result, "cannot sign with the secret %s: %s", session->secret,
                    agent.error.message);
    if (status == SSH_AUTH_ERROR)
        return fail_in_library(session, link, err);
    if (status != SSH_AUTH_SUCCESS)
        return fail(err, -ECONNREFUSED,
                    "%s does not let %s in with the key of the secret %s alone, which is %s", flow->host.name,
                    session->user, session->secret, ssh_fingerprint(buf_str(&agent.public_key)).text);
    return 0;
}
