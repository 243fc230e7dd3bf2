#include "service/secrets.h"

#include "sandbox/host_calls.h"
#include "sandbox/spec.h"
#include "service/backend.h"
#include "service/oversight/admin_log.h"

/* A change that is stored is announced even if the client has gone. */
typedef struct {
    const Caller *caller;
    const char *method, *name;
    Message request;
    json_t **description;
    Error *err;
} SecretChange;

static int change_now(void *argument) {
    SecretChange *change = argument;
    const Caller *caller = change->caller;
    _message_ Message reply = {};
    json_object_update_new(change->request.body,
                           json_pack("{ss, ss*}", "tenant", caller->tenant, "name", change->name));
    TRY(vault_call(change->method, &change->request, &reply, change->err));
    int r = backend_announce_secret(caller->service, caller->tenant, change->name, change->err);
    json_t *fields = admin_log_subject("secret", change->name);
    json_object_set(fields, "to", json_object_get(reply.body, "to"));
    TRY(admin_log_record(caller, change->method, fields, change->err) ?: r);
    if (change->description)
        *change->description = TAKE(reply.body);
    return 0;
}

/* Consumes `request`. */
static int change_secret(const Caller *caller, const char *method, const char *name, Message request,
                         json_t **description, Error *err) {
    return fiber_shielded(change_now, &(SecretChange){caller, method, name, request, description, err});
}

int service_set_secret(const Caller *caller, const char *name, json_t *secret, json_t *annotations,
                       json_t **description, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    if (json_object_get(secret, "source") && caller->role != ROLE_OPERATOR)
        return fail(err, -EACCES,
                    "only the operator may read a secret from a host file or command; run it as root on the "
                    "server's host");
    TRY(json_object_get(secret, "source") ? backend_check_source(caller->service, err) : 0);
    return change_secret(caller, "secret.set", name,
                         (Message){json_pack("{sO, sO*}", "secret", secret, ANNOTATIONS_MEMBER, annotations)},
                         description, err);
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
    return change_secret(caller, "secret.remove", name, (Message){json_object()}, NULL, err);
}

int service_bind_secret(const Caller *caller, const char *name, json_t *destinations, Error *err) {
    TRY(require_secret(caller, MAY_USE, name, err));
    return change_secret(caller, "secret.bind", name,
                         (Message){json_pack("{sO, ss}", "to", destinations, "key", caller_key_id(caller))},
                         NULL, err);
}

void service_release_temporary_secrets(const Caller *caller, const json_t *policy) {
    _strv_ Strv names = {};
    const json_t *listed = json_object_get(policy, "secrets");
    if (caller_require(caller, MAY_USE, NULL, NULL) < 0)
        return;
    for (size_t i = 0; i < json_array_size(listed); i++)
        strv_add(&names, json_str(json_array_get(listed, i)));
    backend_release_secrets(caller->service, caller->tenant, &names);
}

int service_save_profile(const Caller *caller, const char *id, const char *name, json_t *ttl,
                         json_t **description, Error *err) {
    json_auto_t *granted = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    int jar = TRY(backend_open_cookies(caller, id, &granted, err));
    TRY(change_secret(caller, "profile.save", name,
                      (Message){json_pack("{sO*, sO*}", "ttl", ttl, "secrets", granted), {jar}, 1},
                      description, err));
    backend_audit_profile(caller, id, name, NULL);
    return 0;
}

int service_rotate_master_key(const Caller *caller, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    return vault_call("key.rotate", &(Message){}, NULL, err)
               ?: admin_log_record(caller, "master_key.rotate", NULL, err);
}
