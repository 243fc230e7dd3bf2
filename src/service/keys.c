#include "service/keys.h"

#include "base/units.h"
#include "config/host_groups.h"
#include "config/public_suffix_file.h"
#include "policy/policy.h"
#include "service/backend.h"
#include "service/oversight/admin_log.h"

enum {
    MAX_NAME = 63
};

/* An admin's policy is a default and limits nothing, so it is shown under another name than an agent's. */
static void row_to_description(json_t *row) {
    json_object_del(row, "makers");
    if (streq(json_text(row, "role"), role_name(ROLE_AGENT)))
        return;
    json_object_set(row, "e2b_policy", json_object_get(row, "policy"));
    json_object_del(row, "policy");
}

static int parse_ttl(const json_t *settings, usec_t *ret, Error *err) {
    if (!json_object_get(settings, "ttl") || streq(json_text(settings, "ttl"), "never"))
        return 0;
    TRY(lifetime_from_request(settings, "ttl", KEY_MAX_TTL, ret, err));
    return *ret < SEC ? fail(err, -EINVAL, "\"ttl\" is too short; give at least 1s, or never") : 0;
}

static int parse_policy(const Config *config, const json_t *settings, Role role, const json_t **ret,
                        Error *err) {
    json_t *limit = json_object_get(settings, "policy"), *fallback = json_object_get(settings, "e2b_policy");
    if (limit && role != ROLE_AGENT)
        return fail(err, -EINVAL,
                    "only an agent's key can have a policy; give it the role agent, or leave the policy out");
    if (fallback && role != ROLE_ADMIN)
        return fail(err, -EINVAL,
                    "only an admin's key has an \"e2b_policy\"; for an agent's key use \"policy\"");

    _policy_ Policy checked = {};
    json_auto_t *groups = groups_load(config);
    suffix_file_refresh();
    TRY(policy_from_json(limit ?: fallback, groups, &checked, err));
    *ret = limit ?: fallback;
    return 0;
}

static int parse_key(const Caller *caller, json_t *settings, KeyRequest *key, Error *err) {
    json_t *unused;
    Role role;
    *key = (KeyRequest){.tenant = caller->tenant, .role = role_name(ROLE_AGENT), .maker = caller->key};
    TRY(json_extract(settings, err, "{ss, s?s, s?o, s?o, s?o !}", "name", &key->name, "role", &key->role,
                     "policy", &unused, "e2b_policy", &unused, "ttl", &unused));
    TRY(role_parse(key->role, &role, err));
    if (!str_is_word(str_from(key->name), "-_.@") || strlen(key->name) > MAX_NAME)
        return fail(err, -EINVAL, "\"%.100s\" cannot name a key; use up to %d letters, digits and -_.@",
                    key->name, MAX_NAME);
    TRY(parse_ttl(settings, &key->ttl, err));
    return parse_policy(service_config(caller->service), settings, role, &key->policy, err);
}

static int record_act(const Caller *caller, const char *action, const json_t *row, Error *err) {
    return admin_log_record(caller, action,
                            json_pack("{ss, ss, ss, sO*}", "key", json_text(row, "name"), "key_id",
                                      json_text(row, "id"), "role", json_text(row, "role"), "expires",
                                      json_object_get(row, "expires")),
                            err);
}

int service_create_key(const Caller *caller, json_t *settings, json_t **description, Error *err) {
    _buf_ Buf secret = {};
    KeyRequest key;
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(parse_key(caller, settings, &key, err));
    TRY(backend_add_key(caller->service, &key, &secret, &row, err));
    TRY(record_act(caller, "key.create", row, err));
    row_to_description(row);
    json_object_set_new(row, "key", json_string(buf_cstr(&secret)));
    *description = TAKE(row);
    return 0;
}

int service_list_keys(const Caller *caller, json_t **descriptions, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(backend_list_keys(caller->service, caller->sees_all_tenants ? NULL : caller->tenant, descriptions,
                          err));
    for (size_t i = 0; i < json_array_size(*descriptions); i++)
        row_to_description(json_array_get(*descriptions, i));
    return 0;
}

int service_remove_key(const Caller *caller, const char *name, char removed_id[KEY_ID_SIZE], Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    int r = backend_remove_key(caller->service, caller->tenant, name, &row, err);
    if (row) {
        str_copy(removed_id, KEY_ID_SIZE, str_from(json_text(row, "id")));
        TRY(record_act(caller, "key.remove", row, err));
    }
    return r == -ENOENT ? fail(err, r, "the tenant %s has no key \"%.100s\"; `airlock key ls` lists them",
                               caller->tenant, name)
                        : r;
}
