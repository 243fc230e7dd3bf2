/* Who may use a volume, and its tokens. The backends have the rest of volumes.h. */
#include "service/volumes.h"

#include "crypto/token.h"
#include "node/volumes.h"
#include "service/backend.h"

int lookup_volume(const Caller *caller, Role roles, const char *name, Volume *ret, Error *err) {
    TRY(caller_require(caller, roles, NULL, err));
    TRY(caller_require_volume(caller, name, false, NULL) == 0 ? 0 : no_such_volume(name, err));
    return backend_find_volume(caller->service, caller->tenant, name, ret, err);
}

int volume_from_request(const Caller *caller, json_t *settings, Volume *ret, Error *err) {
    const char *name;
    uint64_t size = DEFAULT_VOLUME_SIZE;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(json_extract(settings, err, "{ss, s?o !}", "name", &name, "size", &(json_t *){NULL}));
    TRY(bytes_from_request(settings, "size", &size, err));
    return volume_define(caller->tenant, name, size, ret, err);
}

json_t *volume_helper_settings(const char *name, bool writes) {
    return json_pack("{sb, s{ss}, s[{ss, ss, sb}]}", "leased", true, "labels", "airlock/volume", name,
                     "volumes", "name", name, "path", VOLUME_HELPER_PATH, "read_only", !writes);
}

/* TENANT.KEY.SIGNATURE, where KEY is the id of an API key, and is empty for a caller on the socket. */
static void make_token(const Volume *volume, const char *key_id, Buf *out) {
    buf_printf(out, "%s.%s.%s", volume->tenant, key_id,
               token_sign(volume->secret.text, str_from(key_id)).hex);
}

int service_issue_volume_token(const Caller *caller, const char *name, Buf *token, Error *err) {
    Volume volume;
    TRY(lookup_volume(caller, MAY_USE, name, &volume, err));
    make_token(&volume, caller_key_id(caller), token);
    return 0;
}

int service_authenticate_volume_token(Service *service, const char *name, Str token, Caller *ret,
                                      Error *err) {
    _caller_ Caller caller = {.service = service, .role = ROLE_ADMIN};
    _buf_ Buf expected = {};
    char key_id[KEY_ID_SIZE];
    Volume volume;
    Str tenant, key, rest;
    bool is_valid = str_cut(token, '.', &tenant, &rest) && str_cut(rest, '.', &key, &rest) &&
                    tenant_name_check(tenant, NULL) == 0 && STR_COPY(caller.tenant, tenant) &&
                    STR_COPY(key_id, key) &&
                    backend_find_volume(service, caller.tenant, name, &volume, NULL) == 0;
    if (is_valid)
        make_token(&volume, key_id, &expected);
    if (!is_valid || !constant_time_equal(token, buf_str(&expected)) ||
        (*key_id && backend_get_key(service, key_id, &caller.key, NULL) < 0))
        return fail(err, ERR_UNAUTHENTICATED,
                    "that token is not valid, or its volume or its key is gone; connect to the volume again");
    TRY(caller.key ? role_parse(json_text(caller.key, "role"), &caller.role, err) : 0);
    *ret = caller_copy(&caller);
    return 0;
}
