#include "config/oversight.h"

#include "base/alloc.h"
#include "base/units.h"
#include "http/head.h"
#include "policy/host.h"

#define DEFAULT_SIGN_IN_TTL (12 * HOUR)
#define MAX_SIGN_IN_TTL (90 * DAY)

int config_take_base_url(YamlNode node, char **ret, Error *err) {
    Str text = yaml_text(node);
    WebUrl url;
    str_strip_suffix(&text, STR("/"));
    if (!str_is_word(text, "-._~:/%") || url_parse_web(text, &url, NULL) < 0)
        return yaml_fail(node, err,
                         "this is not a server's URL; write it like https://example.com:4318, with no query");
    *ret = str_dup(text);
    return 0;
}

static int set_endpoint(void *target, YamlNode node, Error *err) {
    return config_take_base_url(node, &((OtlpConfig *)target)->endpoint, err);
}

static int add_header(void *headers, YamlNode name, YamlNode value, Error *err) {
    if (!http_is_token(yaml_text(name)) || http_is_hop_by_hop(yaml_text(name)) ||
        str_has_control(yaml_text(value)) || yaml_text(value).len == 0)
        return yaml_fail(name, err,
                         "this is not a header to send; write it like `Authorization: Bearer TOKEN`");
    return json_object_setn_new(headers, yaml_text(name).ptr, yaml_text(name).len,
                                json_lossy(yaml_text(value)));
}

static int set_headers(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, add_header, ((OtlpConfig *)target)->headers = json_object(), err);
}

int otlp_config_apply(YamlNode node, OtlpConfig *config, Error *err) {
    static const YamlKey keys[] = {{"endpoint", set_endpoint}, {"headers", set_headers}, {}};
    TRY(yaml_apply(node, keys, config, err));
    return config->endpoint
               ? 0
               : yaml_fail(node, err,
                           "`otlp` needs an `endpoint`; give the collector's, as https://example.com:4318");
}

void otlp_config_free(OtlpConfig *config) {
    free(config->endpoint);
    json_decref(config->headers);
}

bool sso_url_is_safe(const char *url) {
    WebUrl parsed;
    Address address;
    int is_tls = url_parse_web(str_from(url), &parsed, NULL);
    return is_tls > 0 || (is_tls == 0 &&
                          (streq(parsed.host.name, "localhost") ||
                           (host_is_address(&parsed.host, &address) && address.bytes[12] == IN_LOOPBACKNET)));
}

static int take_text(YamlNode node, char **ret, Error *err) {
    if (yaml_text(node).len == 0 || str_has_control(yaml_text(node)))
        return yaml_fail(node, err, "this is not a line of text; give one");
    *ret = str_dup(yaml_text(node));
    return 0;
}

static int set_issuer(void *target, YamlNode node, Error *err) {
    char **issuer = &((SsoConfig *)target)->issuer;
    TRY(config_take_base_url(node, issuer, err));
    return sso_url_is_safe(*issuer) ? 0
                                    : yaml_fail(node, err, "the issuer has no TLS; give its https:// URL");
}

static int set_client_id(void *target, YamlNode node, Error *err) {
    return take_text(node, &((SsoConfig *)target)->client_id, err);
}

static int set_client_secret(void *target, YamlNode node, Error *err) {
    return take_text(node, &((SsoConfig *)target)->client_secret, err);
}

static int set_scope(void *target, YamlNode node, Error *err) {
    return take_text(node, &((SsoConfig *)target)->scope, err);
}

static int set_groups_claim(void *target, YamlNode node, Error *err) {
    return take_text(node, &((SsoConfig *)target)->groups_claim, err);
}

static int set_ttl(void *target, YamlNode node, Error *err) {
    usec_t *ttl = &((SsoConfig *)target)->ttl;
    TRY(yaml_place(node, parse_lifetime(yaml_text(node), ttl, err), err));
    return *ttl < SEC || *ttl > MAX_SIGN_IN_TTL ? yaml_fail(node, err, "that is out of range; give 1s to 90d")
                                                : 0;
}

static int set_tenant(void *target, YamlNode node, Error *err) {
    ((SsoGroup *)target)->tenant = str_dup(yaml_text(node));
    return 0;
}

static int set_role(void *target, YamlNode node, Error *err) {
    const char *role = ((SsoGroup *)target)->role = str_dup(yaml_text(node));
    return streq(role, "agent") || streq(role, "approver") || streq(role, "admin")
               ? 0
               : yaml_fail(node, err, "a person cannot have that role; write agent, approver or admin");
}

static int set_policy(void *target, YamlNode node, Error *err) {
    return json_is_object(((SsoGroup *)target)->policy = yaml_to_json(node))
               ? 0
               : yaml_fail(node, err, "this is not a policy; write it like {allow: [example.com]}");
}

static int add_group(void *target, YamlNode name, YamlNode node, Error *err) {
    static const YamlKey keys[] = {{"tenant", set_tenant}, {"role", set_role}, {"policy", set_policy}, {}};
    SsoConfig *config = target;
    SsoGroup *group = APPEND(config->groups, config->n_groups);
    TRY(take_text(name, &group->name, err));
    TRY(yaml_apply(node, keys, group, err));
    if (!group->tenant || !group->role)
        return yaml_fail(name, err,
                         "a group needs both `tenant` and `role`; write it like {tenant: acme, role: admin}");
    return group->policy && !streq(group->role, "agent")
               ? yaml_fail(name, err, "only the role agent has a policy; leave it out")
               : 0;
}

static int set_groups(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, add_group, target, err);
}

int sso_config_apply(YamlNode node, SsoConfig *config, Error *err) {
    static const YamlKey keys[] = {{"issuer", set_issuer},
                                   {"client_id", set_client_id},
                                   {"client_secret", set_client_secret},
                                   {"scope", set_scope},
                                   {"groups_claim", set_groups_claim},
                                   {"groups", set_groups},
                                   {"ttl", set_ttl},
                                   {}};
    config->ttl = DEFAULT_SIGN_IN_TTL;
    TRY(yaml_apply(node, keys, config, err));
    return config->issuer && config->client_id && config->n_groups > 0
               ? 0
               : yaml_fail(node, err, "`sso` is incomplete; give `issuer`, `client_id` and `groups`");
}

void sso_config_free(SsoConfig *config) {
    FOR_EACH_OF(group, config->groups, config->n_groups) {
        free(group->name);
        free(group->tenant);
        free(group->role);
        json_decref(group->policy);
    }
    free(config->groups);
    free(config->issuer);
    free(config->client_id);
    free_wiped(config->client_secret);
    free(config->scope);
    free(config->groups_claim);
}
