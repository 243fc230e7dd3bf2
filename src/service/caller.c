#include "service/caller.h"

#include "policy/volume_access.h"
#include "store/api_keys.h"

static const struct {
    Role role;
    const char *name;
} names[] = {
    {ROLE_AGENT, "agent"},
    {ROLE_APPROVER, "approver"},
    {ROLE_ADMIN, "admin"},
    {ROLE_OPERATOR, "operator"},
};

const char *role_name(Role role) {
    FOR_EACH(entry, names)
        if (entry->role == role)
            return entry->name;
    return "nobody";
}

int role_parse(const char *name, Role *ret, Error *err) {
    FOR_EACH(entry, names) {
        if (streq(entry->name, name) && entry->role != ROLE_OPERATOR) {
            *ret = entry->role;
            return 0;
        }
    }
    return fail(err, -EINVAL, "a key cannot have the role \"%.50s\"; give agent, approver or admin", name);
}

Caller caller_copy(const Caller *caller) {
    json_incref(caller->key);
    return *caller;
}

void caller_free(Caller *caller) {
    json_decref(TAKE(caller->key));
}

int caller_require(const Caller *caller, Role roles, const char *cure, Error *err) {
    if (roles & caller->role && caller->is_on_node && roles != MAY_OPERATE && (roles & MAY_READ) != MAY_READ)
        return fail(err, -EOPNOTSUPP,
                    "this home is a node of a fleet; send that to a control server, by setting AIRLOCK_URL");
    if (roles & caller->role)
        return 0;
    if (!(caller->role & MAY_READ))
        return fail(err, ERR_UNAUTHENTICATED,
                    "this server needs an API key; put one in AIRLOCK_API_KEY, or send it as a bearer token");
    if (roles == MAY_OPERATE)
        cure = "run it as root on the server's host";
    return fail(err, -EACCES, "an %s may not do that; %s", role_name(caller->role), cure ?: "ask an admin");
}

bool caller_has_expired(const Caller *caller) {
    return key_has_expired(caller->key);
}

const char *caller_key_id(const Caller *caller) {
    return json_text(caller->key, "id");
}

const char *caller_name(const Caller *caller) {
    return caller->key                ? key_holder_name(caller->key)
           : caller->token.sandbox[0] ? "token"
                                      : role_name(caller->role);
}

json_t *caller_key_policy(const Caller *caller) {
    if (caller->role != ROLE_AGENT)
        return NULL;
    return json_incref(json_object_get(caller->key, "policy")) ?: json_object();
}

bool caller_may_use_secret(const Caller *caller, const char *name) {
    json_auto_t *key_policy = caller_key_policy(caller);
    const json_t *listed = json_object_get(key_policy, "secrets");
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (str_equal(json_str(json_array_get(listed, i)), str_from(name)))
            return true;
    return !key_policy;
}

int caller_require_volume(const Caller *caller, const char *name, bool writes, Error *err) {
    json_auto_t *key_policy = caller_key_policy(caller);
    VolumeRights rights = key_policy ? volume_rights(key_policy, name) : VOLUME_WRITABLE;
    if (rights == VOLUME_HIDDEN)
        return fail(err, -EACCES,
                    "this key's policy does not name the volume %.100s; ask an admin for one that does",
                    name);
    if (writes && rights != VOLUME_WRITABLE)
        return fail(
            err, -EACCES,
            "this key may only read the volume %s; mount it with :ro, or ask an admin for another key", name);
    return 0;
}

bool caller_sees(const Caller *caller, const char *tenant, const char *key_id) {
    return streq(tenant, caller->tenant) &&
           (caller->role != ROLE_AGENT || streq(key_id, caller_key_id(caller)));
}

bool caller_monitors(const Caller *caller, const char *tenant, const char *key_id) {
    return caller->sees_all_tenants || caller_sees(caller, tenant, key_id);
}

json_t *caller_to_json(const Caller *caller) {
    return json_pack("{si, ss, sO*, s{ss, sb}}", "role", caller->role, "tenant", caller->tenant, "key",
                     caller->key, "token", "sandbox", caller->token.sandbox, "runs_commands",
                     caller->token.runs_commands);
}

Caller caller_from_json(Service *service, const json_t *json) {
    const json_t *token = json_object_get(json, "token");
    Caller caller = {service, (Role)(json_u64(json, "role") & MAY_ANYONE),
                     .key = json_incref(json_object_get(json, "key")),
                     .token.runs_commands = json_flag(token, "runs_commands")};
    STR_COPY(caller.tenant, str_from(json_text(json, "tenant")));
    STR_COPY(caller.token.sandbox, str_from(json_text(token, "sandbox")));
    return caller;
}
