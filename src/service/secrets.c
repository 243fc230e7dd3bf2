#include "service/secrets.h"

#include "sandbox/audit.h"
#include "sandbox/host_calls.h"
#include "service/lookup.h"

int service_set_secret(const Caller *caller, const char *name, json_t *secret, json_t *annotations,
                       json_t **description, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    if (json_object_get(secret, "source") && caller->role != ROLE_OPERATOR)
        return fail(err, -EACCES,
                    "only the operator may read a secret from a host file or command; run it as root on the "
                    "server's host");
    return vault_ask("secret.set", caller->tenant, name,
                     json_pack("{sO, sO*}", "secret", secret, ANNOTATIONS_MEMBER, annotations), description,
                     err);
}

static int require_secret(const Caller *caller, Role roles, const char *name, Error *err) {
    TRY(caller_require(caller, roles, NULL, err));
    if (!caller_may_use_secret(caller, name))
        return fail(err, -EACCES, "this key's policy does not name the secret %.100s; ask an admin", name);
    return 0;
}

int service_get_secret(const Caller *caller, const char *name, json_t **description, Error *err) {
    TRY(require_secret(caller, MAY_READ, name, err));
    return vault_ask("secret.describe", caller->tenant, name, NULL, description, err);
}

/* The vault answers with one page of those that come after a name, and with an empty page at the end. */
int service_list_secrets(const Caller *caller, json_t **descriptions, Error *err) {
    json_auto_t *usable = json_array(), *last = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    for (size_t count = 1; count > 0;) {
        json_auto_t *reply = NULL;
        json_t *secret;
        TRY(vault_ask("secret.list", caller->tenant, json_text(last, "name"), NULL, &reply, err));
        json_array_foreach(json_object_get(reply, "secrets"), count, secret) {
            if (caller_may_use_secret(caller, json_text(secret, "name")))
                json_array_append(usable, secret);
            json_decref(last);
            last = json_incref(secret);
        }
    }
    *descriptions = TAKE(usable);
    return 0;
}

int service_remove_secret(const Caller *caller, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return vault_ask("secret.remove", caller->tenant, name, NULL, NULL, err);
}

int service_bind_secret(const Caller *caller, const char *name, json_t *destinations, Error *err) {
    TRY(require_secret(caller, MAY_USE, name, err));
    return vault_ask("secret.bind", caller->tenant, name,
                     json_pack("{sO, ss}", "to", destinations, "key", caller_key_id(caller)), NULL, err);
}

void service_release_temporary_secrets(const Caller *caller, const json_t *policy) {
    _strv_ Strv names = {};
    const json_t *listed = json_object_get(policy, "secrets");
    if (caller_require(caller, MAY_USE, NULL, NULL) < 0)
        return;
    for (size_t i = 0; i < json_array_size(listed); i++)
        strv_add(&names, json_str(json_array_get(listed, i)));
    node_release_secrets(caller_node(caller), caller->tenant, &names);
}

int service_save_profile(const Caller *caller, const char *id, const char *name, json_t *ttl,
                         json_t **description, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_MANAGE, id, &sandbox, err));
    json_t *granted = json_object_get(sandbox->spec.policy->document, "secrets");
    _message_ Message reply = {},
                      call = {.body = json_pack("{ss, ss, sO*, sO*}", "tenant", sandbox->spec.tenant, "name",
                                                name, "ttl", ttl, "secrets", granted)};
    message_add_fd(&call, TRY(part_open(&sandbox->folder, PART_COOKIES, err)));
    TRY(vault_call("profile.save", &call, &reply, err));
    sandbox_audit(sandbox, "profile", json_pack("{ss}", "secret", name), NULL);
    *description = TAKE(reply.body);
    return 0;
}

int service_rotate_master_key(const Caller *caller, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    return vault_call("key.rotate", &(Message){}, NULL, err);
}
