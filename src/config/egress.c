#include "config/egress.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/rule.h"

static int add_host(void *target, YamlNode name, YamlNode address, Error *err) {
    EgressConfig *egress = target;
    FixedHost *fixed = APPEND(egress->hosts, egress->n_hosts);
    Error why;
    if (host_parse(yaml_text(name), &fixed->host, &why) < 0)
        return yaml_fail(name, err, "%s; write `api.test: 127.0.0.1`", why.message);
    if (address_parse(yaml_text(address), &fixed->address) < 0)
        return yaml_fail(address, err, "%s needs one IP address; write `%s: 127.0.0.1`", fixed->host.name,
                         fixed->host.name);
    return 0;
}

static int set_hosts(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, add_host, target, err);
}

static int set_resolver(void *target, YamlNode node, Error *err) {
    EgressConfig *egress = target;
    Host host;
    uint16_t port;
    Address address;
    if (authority_parse(yaml_text(node), 53, &host, &port, NULL) < 0 || !host_is_address(&host, &address))
        return yaml_fail(node, err, "the resolver is not an IPv4 address; write it like 127.0.0.1:5353");
    snprintf(egress->resolver, sizeof(egress->resolver), "%s:%u", address_format(&address).text, port);
    return 0;
}

static int add_private(void *target, YamlNode node, Error *err) {
    EgressConfig *egress = target;
    if (range_parse(yaml_text(node), APPEND(egress->opened, egress->n_opened)) < 0)
        return yaml_fail(node, err, "this is not an address range; write it like 10.0.0.0/8");
    return 0;
}

static int set_private(void *target, YamlNode node, Error *err) {
    return yaml_each_item(node, add_private, target, err);
}

static int set_ca_file(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((EgressConfig *)target)->ca_file, err);
}

static void set_proxy_user(CompanyProxy *proxy, Str user) {
    _buf_ Buf plain = {}, value = {};
    url_decode(&plain, user);
    buf_append(&value, STR("Basic "));
    base64_encode(&value, buf_str(&plain));
    proxy->authorization = str_dup(buf_str(&value));
}

int company_proxy_parse(Str text, CompanyProxy *proxy) {
    bool is_http = str_strip_prefix(&text, STR("http://"));
    str_strip_suffix(&text, STR("/"));
    const char *at = memrchr(text.ptr, '@', text.len);
    if (!is_http || authority_parse(str_skip(text, at ? (size_t)(at + 1 - text.ptr) : 0), 80, &proxy->host,
                                    &proxy->port, NULL) < 0)
        return -EINVAL;
    if (at)
        set_proxy_user(proxy, str_head(text, (size_t)(at - text.ptr)));
    return 0;
}

static int set_proxy(void *target, YamlNode node, Error *err) {
    if (company_proxy_parse(yaml_text(node), &((EgressConfig *)target)->proxy) < 0)
        return yaml_fail(
            node, err,
            "this is not a proxy's URL; write it like http://USER:PASSWORD@proxy.example.com:3128");
    return 0;
}

/* Whether a member suits the rule that names its group is checked with that rule. */
static int add_member(void *members, YamlNode node, Error *err) {
    _cleanup_(rule_freep) Rule *rule = NULL;
    json_auto_t *text = json_sanitized(yaml_text(node));
    TRY(yaml_place(node, rule_parse_lenient(text, NULL, ACTION_DENY, &rule, err), err));
    return json_array_append_new(members, json_string(rule->text));
}

static int add_group(void *groups, YamlNode name, YamlNode members, Error *err) {
    Str text = yaml_text(name);
    if (!str_is_word(text, "-_"))
        return yaml_fail(name, err,
                         "\"%.*s\" cannot name a group; use letters, digits, hyphens and underscores",
                         STR_ARG(text));
    json_t *list = json_array();
    json_object_setn_new(groups, text.ptr, text.len, list);
    return yaml_each_item(members, add_member, list, err);
}

static int set_groups(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, add_group, ((EgressConfig *)target)->groups = json_object(), err);
}

int egress_config_apply(YamlNode node, EgressConfig *egress, Error *err) {
    static const YamlKey keys[] = {
        {"hosts", set_hosts},
        {"resolver", set_resolver},
        {"private", set_private},
        {"ca_file", set_ca_file},
        {"proxy", set_proxy},
        {"groups", set_groups},
        {},
    };
    return yaml_apply(node, keys, egress, err);
}

void egress_config_free(EgressConfig *egress) {
    free(egress->hosts);
    free(egress->opened);
    free(egress->ca_file);
    free_wiped(egress->proxy.authorization);
    json_decref(egress->groups);
}
