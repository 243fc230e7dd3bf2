/* Lets nodes join and leave, and gives them their certificates. A node's key never changes, and never leaves
 * it. */
#include "base/log.h"
#include "control/kubernetes.h"
#include "control/uplinks/uplink.h"
#include "crypto/certificate.h"
#include "sandbox/host_calls.h"
#include "service/fleet.h"

static int read_key(const PeerMessage *request, Sha256 *ret, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = public_key_parse(str_from(json_text(request->body, "key")));
    if (!key)
        return fail(err, -EINVAL, "the node's public key cannot be read");
    *ret = public_key_digest(key);
    return 0;
}

static int certify(const char *name, const PeerMessage *request, PeerMessage *reply, Error *err) {
    _message_ Message issued = {};
    TRY(vault_call("fleet.machine",
                   &(Message){json_pack("{ss+, ss}", "name", name, NODE_TLS_SUFFIX, "key",
                                        json_text(request->body, "key"))},
                   &issued, err));
    reply->body = TAKE(issued.body);
    return 0;
}

static int check_join_token(Service *service, const char *token, Error *err) {
    if (!TRY(QUERY_ROW(service, NULL, err, "SELECT FROM join_tokens WHERE hash = $1 AND expires > now_usec()",
                       "[s]", sha256(str_from(token)).hex)))
        return fail(err, ERR_UNAUTHENTICATED,
                    "the join token is not valid, or has expired; get another with `airlock node token`");
    return 0;
}

int uplink_enrol_node(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    const char *name = json_text(request->body, "name"), *token = json_text(request->body, "token");
    bool is_pod = strchr(token, '.');
    json_auto_t *row = NULL;
    Sha256 key;
    TRY(node_name_check(str_from(name), err));
    TRY(is_pod ? kubernetes_check_pod(uplink->service, token, name, err)
               : check_join_token(uplink->service, token, err));
    TRY(read_key(request, &key, err));
    TRY(QUERY_ROW(
        uplink->service, &row, err,
        "INSERT INTO nodes (name, key, is_pod) VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET name = "
        "excluded.name RETURNING key",
        "[s, s, b]", name, key.hex, is_pod));
    if (!streq(json_text(row, "key"), key.hex))
        return fail(
            err, -EEXIST,
            "the fleet has another node \"%s\"; give --node another name, or run `airlock node rm %s`", name,
            name);
    log_line("the node %s has enrolled from %s", name, address_format(&uplink->source).text);
    return certify(name, request, reply, err);
}

int uplink_certify_node(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    Sha256 key;
    TRY(read_key(request, &key, err));
    return streq(key.hex, uplink->identity.key.hex) ? certify(uplink->identity.node, request, reply, err)
                                                    : -EACCES;
}

static int log_eviction(void *name, json_t *event) {
    if (json_object_get(event, "node"))
        log_line("%s has moved from %s to %s", json_text(event, "sandbox"), (char *)name,
                 json_text(event, "node"));
    else
        log_line("%s has left %s suspended: %s", json_text(event, "sandbox"), (char *)name,
                 json_text(event, "reason"));
    json_decref(event);
    return 0;
}

int uplink_remove_node(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    Uplink *uplink = context;
    const Caller caller = operator_for(uplink->service, DEFAULT_TENANT);
    char *name = uplink->identity.node;
    TRY(service_drain_node(&caller, name, log_eviction, name, err));
    TRY(service_remove_node(&caller, name, false, err));
    log_line("the node %s has left", name);
    return 0;
}
