#include "api/key_expiry.h"
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "config/groups.h"
#include "config/public_suffix_file.h"
#include "store/api_keys.h"

enum {
    MAX_NAME = 63
};

/* An admin's policy limits nothing, so the API gives it another name than an agent's. */
static void make_public(json_t *row) {
    json_object_del(row, "makers");
    if (streq(json_text(row, "role"), role_name(ROLE_AGENT)))
        return;
    json_object_set(row, "e2b_policy", json_object_get(row, "policy"));
    json_object_del(row, "policy");
}

static int take_ttl(const json_t *body, usec_t *ret, Error *err) {
    if (!json_object_get(body, "ttl") || streq(json_text(body, "ttl"), "never"))
        return 0;
    TRY(lifetime_from_request(body, "ttl", KEY_MAX_TTL, ret, err));
    return *ret < SEC ? fail(err, -EINVAL, "\"ttl\" is too short; give at least 1s, or never") : 0;
}

static int take_policy(const Request *request, Role role, const json_t **ret, Error *err) {
    json_t *limit = json_object_get(request->json, "policy"),
           *e2b = json_object_get(request->json, "e2b_policy");
    if (limit && role != ROLE_AGENT)
        return fail(err, -EINVAL,
                    "only an agent's key is held to a policy; give the role agent, or no policy");
    if (e2b && role != ROLE_ADMIN)
        return fail(err, -EINVAL, "only an admin's key has an \"e2b_policy\"; give an agent's a \"policy\"");

    _policy_ Policy checked = {};
    json_auto_t *groups = groups_load(request->node->config);
    suffix_file_refresh();
    TRY(policy_from_json(limit ?: e2b, groups, &checked, err));
    *ret = limit ?: e2b;
    return 0;
}

int v1_create_key(Request *request, Error *err) {
    KeyRequest key = {
        .tenant = request->caller.tenant, .role = role_name(ROLE_AGENT), .maker = request->caller.key};
    json_t *elsewhere, *row;
    Role role;
    TRY(json_extract(request->json, err, "{ss, s?s, s?o, s?o, s?o !}", "name", &key.name, "role", &key.role,
                     "policy", &elsewhere, "e2b_policy", &elsewhere, "ttl", &elsewhere));
    TRY(role_parse(key.role, &role, err));
    if (!str_is_word(str_from(key.name), "-_.@") || strlen(key.name) > MAX_NAME)
        return fail(err, -EINVAL, "\"%.100s\" cannot name a key; use up to %d letters, digits and -_.@",
                    key.name, MAX_NAME);
    TRY(take_ttl(request->json, &key.ttl, err));
    TRY(take_policy(request, role, &key.policy, err));

    _buf_ Buf secret = {};
    int r = store_add_key(request->node->database, &key, &secret, &row, err);
    key_expiry_reschedule(request->client->server); /* a row may be there even after a failure */
    TRY(r);
    make_public(row);
    json_object_set_new(row, "key", json_string(buf_cstr(&secret)));
    return respond(request, 201, row);
}

int v1_list_keys(Request *request, Error *err) {
    const Caller *caller = &request->caller;
    json_t *rows;
    TRY(store_list_keys(request->node->database, caller->sees_all_tenants ? NULL : caller->tenant, &rows,
                        err));
    for (size_t i = 0; i < json_array_size(rows); i++)
        make_public(json_array_get(rows, i));
    return respond_page(request, "keys", rows, "tenant", "name", err);
}

int v1_remove_key(Request *request, Error *err) {
    const char *name = request->parameters.items[0], *tenant = request->caller.tenant;
    json_auto_t *row = NULL;
    int r = store_remove_key(request->node->database, tenant, name, &row, err);
    if (row)
        server_disconnect_key(request->client->server, json_text(row, "id"), request->client);
    return r == -ENOENT ? fail(err, r, "the tenant %s has no key \"%.100s\"; `airlock key ls` lists them",
                               tenant, name)
                        : r;
}
