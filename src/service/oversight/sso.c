#include "service/oversight/sso.h"

#include "base/alloc.h"
#include "config/host_groups.h"
#include "http/url.h"
#include "policy/policy.h"
#include "protocol/audit_record.h"
#include "service/backend.h"
#include "service/oversight/admin_log.h"
#include "service/oversight/id_token.h"
#include "service/oversight/state.h"
#include "service/oversight/web_client.h"

#define PROVIDER_MEMORY (10 * MINUTE)
#define SIGN_INS_OF_SOURCE RATE_LIMIT(2, 100)

enum {
    MAX_KEYS_PER_PERSON = 20 /* in a tenant; the oldest go */
};

static const SsoConfig *config_of(const Service *service) {
    return &service_config(service)->sso;
}

/* Returns the status. `*ret` is NULL unless the answer is a JSON object. */
static int ask_provider(Service *service, const char *url, HttpHead *request, Str body, json_t **ret,
                        Error *err) {
    _web_client_ WebClient client = WEB_CLIENT(service, true);
    _web_response_ WebResponse response = {};
    if (!sso_url_is_safe(url))
        return fail(err, ERR_UNAVAILABLE,
                    "the provider of sign-ins names an endpoint without TLS; correct its settings");
    http_add_field(request, STR("Accept"), STR("application/json"));
    int r = web_client_send(&client, url, request, body, &response, err);
    if (r < 0)
        return fail_context(err, r, "cannot reach the provider of sign-ins");
    json_parse_object(buf_str(&response.body), ret, NULL);
    return (int)response.status;
}

/* OpenID Connect Discovery §4. People write an issuer with or without its final slash. */
static int discover(Service *service, json_t **ret, Error *err) {
    Oversight *oversight = oversight_of(service);
    const char *issuer = config_of(service)->issuer;
    if (!issuer || !oversight->url)
        return fail(err, -ENOENT, "this server has no single sign-on; ask an admin for an API key");
    if (clock_now() >= oversight->provider_expires) {
        if (!rate_limit_try(&oversight->discoveries))
            return fail(err, ERR_UNAVAILABLE,
                        "the provider of sign-ins keeps failing; try again in a moment");
        _free_ char *url = xasprintf("%s/.well-known/openid-configuration", issuer);
        _head_ HttpHead request = {STR("GET")};
        json_auto_t *provider = NULL;
        int status = TRY(ask_provider(service, url, &request, STR(""), &provider, err));
        Str named = str_from(json_text(provider, "issuer"));
        str_strip_suffix(&named, STR("/"));
        if (status != 200 || !str_equal(named, str_from(issuer)) ||
            !sso_url_is_safe(json_text(provider, "authorization_endpoint")))
            return fail(err, ERR_UNAVAILABLE,
                        "%s (%d) does not describe that issuer; correct sso.issuer in config.yaml", url,
                        status);
        json_decref(oversight->provider);
        oversight->provider = TAKE(provider);
        oversight->provider_expires = after(PROVIDER_MEMORY);
    }
    *ret = json_incref(oversight->provider);
    return 0;
}

/* Some providers send groups only under a scope of that name, and others refuse a scope that they do not
 * know. */
static const char *choose_scope(const SsoConfig *config, const json_t *provider) {
    const json_t *known = json_object_get(provider, "scopes_supported");
    for (size_t i = 0; !config->scope && i < json_array_size(known); i++)
        if (str_equal(json_str(json_array_get(known, i)), STR("groups")))
            return "openid email profile groups";
    return config->scope ?: "openid email profile";
}

int service_describe_sso(Service *service, json_t **ret, Error *err) {
    json_auto_t *provider = NULL;
    TRY(discover(service, &provider, err));
    *ret = json_pack("{ss, ss, ss, ss}", "url", oversight_of(service)->url, "authorization_endpoint",
                     json_text(provider, "authorization_endpoint"), "client_id",
                     config_of(service)->client_id, "scope", choose_scope(config_of(service), provider));
    return 0;
}

static void add_parameter(Buf *form, const char *name, const char *value) {
    buf_printf(form, "&%s=", name);
    url_encode(form, str_from(value));
}

/* RFC 6749 §4.1.3, and §2.3.1 for a client that has a secret. */
static int redeem_code(Service *service, const json_t *provider, const json_t *sign_in, json_t **tokens,
                       Error *err) {
    const SsoConfig *config = config_of(service);
    _buf_ Buf form = {}, credentials = {}, authorization = {};
    _head_ HttpHead request = {STR("POST")};
    buf_append(&form, STR("grant_type=authorization_code"));
    FOR_EACH(name, ((const char *[]){"code", "code_verifier", "redirect_uri"}))
        add_parameter(&form, *name, json_text(sign_in, *name));
    if (config->client_secret) {
        url_encode(&credentials, str_from(config->client_id));
        buf_append(&credentials, STR(":"));
        url_encode(&credentials, str_from(config->client_secret));
        buf_append(&authorization, STR("Basic "));
        base64_encode(&authorization, buf_str(&credentials));
        http_add_field(&request, STR("Authorization"), buf_str(&authorization));
    } else {
        add_parameter(&form, "client_id", config->client_id);
    }
    http_add_field(&request, STR("Content-Type"), STR("application/x-www-form-urlencoded"));
    int status = TRY(
        ask_provider(service, json_text(provider, "token_endpoint"), &request, buf_str(&form), tokens, err));
    return status == 200 ? 0
                         : fail(err, status >= 500 ? ERR_UNAVAILABLE : ERR_UNAUTHENTICATED,
                                "the provider refused the sign-in (%d %.60s: %.200s); sign in again", status,
                                json_text(*tokens, "error"), json_text(*tokens, "error_description"));
}

/* A provider may leave the claims of a scope out of the ID token (Core §5.4). */
static int add_user_info(Service *service, const json_t *provider, const json_t *tokens, json_t *claims,
                         Error *err) {
    const char *url = json_text(provider, "userinfo_endpoint"), *token = json_text(tokens, "access_token");
    if (!*url || str_has_control(str_from(token)) ||
        (json_object_get(claims, config_of(service)->groups_claim ?: "groups") &&
         !streq(claims_person(claims), json_text(claims, "sub"))))
        return 0;
    _wiped_ char *authorization = xasprintf("Bearer %s", token);
    _head_ HttpHead request = {STR("GET")};
    json_auto_t *info = NULL;
    http_add_field(&request, STR("Authorization"), str_from(authorization));
    if (TRY(ask_provider(service, url, &request, STR(""), &info, err)) == 200 &&
        streq(json_text(info, "sub"), json_text(claims, "sub")))
        json_object_update_missing(claims, info);
    return 0;
}

static int identify(Service *service, const Address *source, const json_t *sign_in, json_t **claims,
                    Error *err) {
    json_auto_t *provider = NULL, *tokens = NULL;
    TRY(discover(service, &provider, err));
    if (!source_limit_try(&oversight_of(service)->sign_ins, SIGN_INS_OF_SOURCE, source))
        return fail(err, ERR_UNAVAILABLE, "too many sign-ins come from your address; try again in a moment");
    _free_ char *bound = xasprintf("%s %s", oversight_of(service)->url, json_text(sign_in, "nonce"));
    TRY(redeem_code(service, provider, sign_in, &tokens, err));
    TRY(id_token_read(str_from(json_text(tokens, "id_token")), json_text(provider, "issuer"),
                      config_of(service)->client_id, sha256(str_from(bound)).hex, clock_wall(), claims, err));
    return add_user_info(service, provider, tokens, *claims, err);
}

static int remove_oldest_key(Service *service, const char *tenant, const char *person,
                             char ended_id[KEY_ID_SIZE], Error *err) {
    json_auto_t *keys = NULL, *removed = NULL;
    const json_t *oldest = NULL;
    size_t count = 0;
    TRY(backend_list_keys(service, tenant, &keys, err));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        if (!streq(json_text(key, "person"), person))
            continue;
        count++;
        oldest =
            !oldest || strcmp(json_text(key, "created"), json_text(oldest, "created")) < 0 ? key : oldest;
    }
    if (count >= MAX_KEYS_PER_PERSON)
        backend_remove_key(service, tenant, json_text(oldest, "id"), &removed, NULL);
    str_copy(ended_id, KEY_ID_SIZE, str_from(json_text(removed, "id")));
    return 0;
}

static bool has_policy_of(const json_t *key, const SsoGroup *group) {
    const json_t *policy = json_object_get(key, "policy");
    return json_equal(policy, group->policy) ||
           json_object_size(policy) + json_object_size(group->policy) == 0;
}

/* An agent sees only the sandboxes of its own key. So a person with that role has one key, whose id never
 * changes. The console needs no secret, and leaves the one that `airlock login` has unless the group's policy
 * is another. */
static int get_key(Service *service, const SsoGroup *group, const json_t *claims, Buf *secret,
                   char ended_id[KEY_ID_SIZE], json_t **ret, Error *err) {
    const SsoConfig *config = config_of(service);
    json_auto_t *person = json_sanitized(str_head(str_from(claims_person(claims)), 255)),
                *groups = groups_load(service_config(service));
    _free_ char *identity = xasprintf("%s\n%s\n%s", config->issuer, json_text(claims, "sub"), group->tenant);
    bool is_agent = streq(group->role, role_name(ROLE_AGENT));
    _free_ char *id = xasprintf("%.12s", is_agent ? sha256(str_from(identity)).hex : random_hex(6).text),
                *name = xasprintf("sso-%s", id);
    json_auto_t *earlier = NULL;
    if (is_agent && !secret && backend_get_key(service, id, &earlier, NULL) == 0 &&
        has_policy_of(earlier, group)) {
        *ret = TAKE(earlier);
        return 0;
    }

    _policy_ Policy checked = {};
    _buf_ Buf unused = {};
    if (policy_from_json(group->policy, groups, &checked, err) < 0)
        return fail_context(err, ERR_UNAVAILABLE,
                            "the operator has to correct the policy of the group %s in config.yaml",
                            group->name);
    if (is_agent)
        str_copy(ended_id, KEY_ID_SIZE, str_from(id));
    else
        TRY(remove_oldest_key(service, group->tenant, json_string_value(person), ended_id, err));
    const KeyRequest request = {group->tenant,
                                name,
                                group->role,
                                group->policy,
                                config->ttl,
                                .id = id,
                                .person = json_string_value(person)};
    return backend_add_key(service, &request, secret ?: &unused, ret, err);
}

int service_sign_in(Service *service, const Address *source, json_t *request, Buf *secret,
                    char ended_id[KEY_ID_SIZE], Caller *ret, Error *err) {
    const char *unused, *tenant = NULL;
    json_auto_t *claims = NULL;
    TRY(json_extract(request, err, "{ss, ss, ss, ss, s?s, s?b !}", "code", &unused, "code_verifier", &unused,
                     "redirect_uri", &unused, "nonce", &unused, "tenant", &tenant, "console", &(int){0}));
    TRY(identify(service, source, request, &claims, err));
    const SsoGroup *group = claims_find_group(config_of(service), claims, tenant);
    if (!group)
        return fail(err, -EACCES,
                    "%.200s is in no group that may use %s; ask the operator, who lists those in config.yaml",
                    claims_person(claims), tenant ? "that tenant" : "Airlock");

    _caller_ Caller caller = {service};
    STR_COPY(caller.tenant, str_from(group->tenant));
    TRY(role_parse(group->role, &caller.role, err));
    TRY(get_key(service, group, claims, secret, ended_id, &caller.key, err));
    TRY(admin_log_record(&caller, "sign_in",
                         json_pack("{ss*, ss, ss, ss, ss, so}", "ended_key",
                                   *ended_id && !streq(ended_id, caller_key_id(&caller)) ? ended_id : NULL,
                                   "to", secret ? "cli" : "console", "key", json_text(caller.key, "name"),
                                   "role", group->role, "group", group->name, "subject",
                                   audit_text(str_from(json_text(claims, "sub")))),
                         err));
    *ret = caller_copy(&caller);
    return 0;
}

int service_sign_out(const Caller *caller, char removed_id[KEY_ID_SIZE], Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    if (!json_object_get(caller->key, "person"))
        return fail(err, -EINVAL,
                    "this key is not from a sign-in; an admin can remove it with `airlock key rm`");
    int r = backend_remove_key(caller->service, caller->tenant, caller_key_id(caller), &row, err);
    if (!row)
        return r;
    str_copy(removed_id, KEY_ID_SIZE, str_from(json_text(row, "id")));
    return admin_log_record(caller, "sign_out", admin_log_subject("key", json_text(caller->key, "name")), err)
               ?: r;
}
