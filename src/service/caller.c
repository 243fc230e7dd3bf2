#include "service/caller.h"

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

static int take_key(const Node *node, Str authorization, Caller *caller, Error *err) {
    Str scheme, secret;
    str_cut(authorization, ' ', &scheme, &secret);
    int r = str_equal_nocase(scheme, STR("Bearer"))
                ? store_find_key(node->database, str_trim(secret), &caller->key, err)
                : -ENOENT;
    if (r == -ENOENT)
        return fail(
            err, ERR_UNAUTHENTICATED,
            "that API key is not valid, or has expired; ask an admin for one, and put it in AIRLOCK_API_KEY");
    TRY(r);
    STR_COPY(caller->tenant, str_from(json_text(caller->key, "tenant")));
    return role_parse(json_text(caller->key, "role"), &caller->role, err);
}

int caller_identify(const Node *node, Role role, const HttpHead *request, Caller *ret, Error *err) {
    Str authorization = http_field(request, STR("Authorization")),
        tenant = http_field(request, STR("Airlock-Tenant"));
    *ret = (Caller){.role = role, .tenant = DEFAULT_TENANT};
    if (authorization.ptr)
        TRY(take_key(node, authorization, ret, err));

    ret->sees_all_tenants = ret->role == ROLE_OPERATOR && !tenant.ptr;
    if (!tenant.ptr || ret->role == ROLE_NOBODY || str_equal(tenant, str_from(ret->tenant)))
        return 0;
    if (ret->role != ROLE_OPERATOR)
        return fail(err, -EACCES, "only the operator acts for other tenants; name none, or your own");
    TRY(tenant_name_check(tenant, err));
    STR_COPY(ret->tenant, tenant);
    return 0;
}

void caller_free(Caller *caller) {
    json_decref(TAKE(caller->key));
}

bool caller_sees_of_tenant(const Caller *caller, const char *tenant, const json_t *thing) {
    return streq(tenant, caller->tenant) &&
           (caller->role != ROLE_AGENT || streq(json_text(thing, "key"), json_text(caller->key, "id")));
}

bool caller_sees(const Caller *caller, const json_t *thing) {
    return caller_sees_of_tenant(caller, json_text(thing, "tenant"), thing);
}

bool caller_oversees(const Caller *caller, const json_t *thing) {
    return caller->sees_all_tenants || caller_sees(caller, thing);
}

json_t *caller_key_policy(const Caller *caller) {
    return caller->role != ROLE_AGENT ? NULL : json_incref(json_object_get(caller->key, "policy")) ?: json_object();
}

bool caller_may_use_secret(const Caller *caller, const char *name) {
    json_auto_t *key_policy = caller_key_policy(caller);
    const json_t *listed = json_object_get(key_policy, "secrets");
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (str_equal(json_str(json_array_get(listed, i)), str_from(name)))
            return true;
    return !key_policy;
}

const char *caller_name(const Caller *caller) {
    return caller->key ? json_text(caller->key, "name") : role_name(caller->role);
}
