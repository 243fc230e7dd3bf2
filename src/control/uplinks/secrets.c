/* What a node's vault asks for; vault/node_vault.c has the other end. It gets a secret only while a sandbox
 * that is placed on it has a grant for it. */
#include "control/uplinks/uplink.h"
#include "sandbox/host_calls.h"

enum {
    MIN_SALT = 32, /* hex digits */
    MAX_REQUEST = 1 * MIB,
};

/* Gives {"tenant", "names"}, with those of `names` that are granted. Consumes `names`. */
static int find_grants(const Uplink *uplink, const PeerMessage *request, json_t *names, json_t **ret,
                       Error *err) {
    if (!TRY(QUERY_ROW(
            uplink->service, ret, err,
            "SELECT tenant, to_json(ARRAY(SELECT name FROM unnest(texts($3)) WITH ORDINALITY AS asked(name, "
            "place) "
            "WHERE name IN (SELECT secret FROM grants WHERE sandbox = id) ORDER BY place)) AS names "
            "FROM sandboxes WHERE id = $1 AND node = $2",
            "[s, I, o?]", json_text(request->body, "sandbox"), uplink_node_id(uplink), names)))
        return fail(err, -EACCES, "the sandbox is not this node's");
    return 0;
}

/* Consumes `body`. */
static int ask_vault(const char *method, json_t *body, PeerMessage *reply, Error *err) {
    _message_ Message answer = {};
    if (json_dumpb(body, NULL, 0, JSON_COMPACT) > MAX_REQUEST) {
        json_decref(body);
        return -E2BIG;
    }
    TRY(vault_call(method, &(Message){body}, &answer, err));
    reply->body = TAKE(answer.body);
    return 0;
}

static int list_secrets(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    json_t *granted;
    TRY(find_grants(uplink, request, json_incref(json_object_get(request->body, "names")), &granted, err));
    return ask_vault("fleet.secrets", granted, reply, err);
}

static int use_secret(const Uplink *uplink, const char *method, const PeerMessage *request,
                      PeerMessage *reply, Error *err) {
    const char *name = json_text(request->body, "name");
    json_auto_t *granted = NULL;
    TRY(find_grants(uplink, request, json_pack("[s]", name), &granted, err));
    if (json_array_size(json_object_get(granted, "names")) == 0)
        return fail(err, -EACCES, "the sandbox's policy does not name that secret");
    return ask_vault(method,
                     json_pack("{ss, ss, sO*}", "tenant", json_text(granted, "tenant"), "name", name,
                               "sign_in", json_object_get(request->body, "sign_in")),
                     reply, err);
}

static int get_value(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    return use_secret(uplink, "fleet.value", request, reply, err);
}

static int note_use(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    return use_secret(uplink, "fleet.used", request, reply, err);
}

static int sign(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    return use_secret(uplink, "fleet.sign", request, reply, err);
}

static int delegate(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    return ask_vault(
        "fleet.delegate",
        json_pack("{ss, ss}", "name", uplink->node->name, "key", json_text(request->body, "key")), reply,
        err);
}

static int issue_leaf(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    return ask_vault("fleet.leaf", json_pack("{ss}", "host", json_text(request->body, "host")), reply, err);
}

static int export_ca(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    return ask_vault("authority", json_object(), reply, err);
}

/* A save's salt is 128 random bits that are only in the save. So a node gets the keys of the saves that it
 * has made or been given, and of no others. */
static int derive_save_key(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err) {
    const char *salt = json_text(request->body, "salt");
    if (strlen(salt) < MIN_SALT)
        return fail(err, ERR_DAMAGED, "the save has no salt for its key");
    return ask_vault("save.key",
                     json_pack("{ss, ss, sb}", "tenant", json_text(request->body, "tenant"), "salt", salt,
                               "create", json_flag(request->body, "create")),
                     reply, err);
}

const PeerMethod secret_methods[] = {
    {"vault.secrets", list_secrets},
    {"vault.value", get_value},
    {"vault.used", note_use},
    {"vault.sign", sign},
    {"vault.delegate", delegate},
    {"vault.certificate", issue_leaf},
    {"vault.authority", export_ca},
    {"vault.save_key", derive_save_key},
    {},
};
