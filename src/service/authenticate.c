/* The calls of caller.h that look a key up. */
#include "service/backend.h"

#define LAST_USE_PRECISION (1 * MINUTE) /* so that few requests write */

static int authenticate_key(Caller *caller, Str key, Error *err) {
    int r = backend_find_key(caller->service, key, &caller->key, err);
    if (r == -ENOENT)
        return fail(err, ERR_UNAUTHENTICATED,
                    "that API key is not valid, or has expired; ask an admin for one, and put it in "
                    "AIRLOCK_API_KEY, or run `airlock login`");
    TRY(r);
    if (strcmp(json_text(caller->key, "last_used"), timestamp_of(clock_wall() - LAST_USE_PRECISION).text) < 0)
        backend_note_key_use(caller->service, caller_key_id(caller), timestamp_now().text, NULL);
    STR_COPY(caller->tenant, str_from(json_text(caller->key, "tenant")));
    return role_parse(json_text(caller->key, "role"), &caller->role, err);
}

int service_authenticate(Service *service, const Credentials *credentials, Caller *ret, Error *err) {
    Str tenant = credentials->tenant;
    *ret = (Caller){.service = service,
                    .role = credentials->role,
                    .tenant = DEFAULT_TENANT,
                    .is_on_node = service_config(service)->store.is_fleets};
    if (credentials->key.ptr)
        TRY(authenticate_key(ret, credentials->key, err));

    ret->sees_all_tenants = ret->role == ROLE_OPERATOR && !tenant.ptr;
    if (!tenant.ptr || ret->role == ROLE_NOBODY || str_equal(tenant, str_from(ret->tenant)))
        return 0;
    if (ret->role != ROLE_OPERATOR)
        return fail(err, -EACCES,
                    "only the operator may act for another tenant; leave the tenant out, or name your own");
    TRY(tenant_name_check(tenant, err));
    STR_COPY(ret->tenant, tenant);
    return 0;
}

bool caller_is_still_valid(const Caller *caller) {
    json_auto_t *row = NULL;
    return !caller->key || backend_get_key(caller->service, caller_key_id(caller), &row, NULL) == 0;
}

json_t *caller_describe(const Caller *caller) {
    json_auto_t *holder = NULL;
    if (caller->token.holder[0] && !streq(caller->token.holder, caller->token.sandbox))
        backend_get_key(caller->service, caller->token.holder, &holder, NULL);
    const json_t *key = caller->key ?: holder;
    return json_pack("{ss, sO*}", "by", key ? key_holder_name(key) : caller_name(caller), "by_key",
                     json_object_get(key, "id"));
}
