#include "store/keys.h"
#include "api/page.h"
#include "api/v1/v1.h"
#include "config/groups.h"

enum {
    MAX_NAME = 63
};

int v1_create_key(Request *request, Error *err) {
    const char *name, *role_text = role_name(ROLE_AGENT);
    json_t *policy = NULL, *row;
    Role role;
    _policy_ Policy checked = {};
    TRY(json_extract(request->json, err, "{ss, s?s, s?o !}", "name", &name, "role", &role_text, "policy",
                     &policy));
    TRY(role_parse(role_text, &role, err));
    json_auto_t *groups = groups_load(request->fleet->config);
    TRY(policy_from_json(policy, groups, &checked, err));
    if (!str_is_word(str_from(name), "-_.@") || strlen(name) > MAX_NAME)
        return fail(err, -EINVAL, "\"%.100s\" cannot name a key; use up to %d letters, digits and -_.@", name,
                    MAX_NAME);
    if (policy && role != ROLE_AGENT)
        return fail(err, -EINVAL,
                    "only an agent's key is held to a policy; give the role agent, or no policy");

    _buf_ Buf secret = {};
    TRY(store_add_key(request->fleet->database, request->caller.tenant, name, role_text, policy, &secret,
                      &row, err));
    json_object_set_new(row, "key", json_string(buf_cstr(&secret)));
    return respond(request, 201, row);
}

int v1_list_keys(Request *request, Error *err) {
    const Caller *caller = &request->caller;
    json_t *rows;
    TRY(store_list_keys(request->fleet->database, caller->sees_all_tenants ? NULL : caller->tenant, &rows,
                        err));
    return respond_page(request, "keys", rows, "tenant", "name", err);
}

int v1_remove_key(Request *request, Error *err) {
    const char *name = request->parameters.items[0], *tenant = request->caller.tenant;
    json_auto_t *row = NULL;
    int r = store_remove_key(request->fleet->database, tenant, name, &row, err);
    if (row)
        server_cut_off(request->client->server, json_text(row, "id"), request->client);
    return r == -ENOENT ? fail(err, r, "the tenant %s has no key \"%.100s\"; `airlock key ls` lists them",
                               tenant, name)
                        : r;
}
