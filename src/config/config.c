#include "config/config.h"

#include "base/alloc.h"
#include "base/home.h"
#include "base/text.h"
#include "base/units.h"
#include "config/yaml.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/rule.h"

#define MAX_CONFIG (1 * MIB)

enum {
    MAX_SPARES = 1000,
    MAX_TLS_NAMES = 100,
    MAX_BUCKET = 63,
    MAX_REGION = 63,
    MAX_STORE_LOCATION = 512,
};

const char *const resource_names[] = {"sandboxes", "cpus", "memory", "disk"};

static const ResourceLimits no_limits = {{UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED}};

static int set_vmm(void *target, YamlNode node, Error *err) {
    Config *config = target;
    STR_COPY(config->vmm, yaml_text(node));
    if (!streq(config->vmm, "auto") && !streq(config->vmm, "firecracker") && !streq(config->vmm, "qemu"))
        return yaml_fail(node, err, "there is no such VMM; write auto, firecracker or qemu");
    return 0;
}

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

static int take_range(YamlNode node, AddressRange *ret, Error *err) {
    if (range_parse(yaml_text(node), ret) < 0)
        return yaml_fail(node, err, "this is not an address range; write it like 10.0.0.0/8");
    return 0;
}

static int add_private(void *target, YamlNode node, Error *err) {
    EgressConfig *egress = target;
    return take_range(node, APPEND(egress->opened, egress->n_opened), err);
}

static int add_closed(void *target, YamlNode node, Error *err) {
    EgressConfig *egress = target;
    return take_range(node, APPEND(egress->closed, egress->n_closed), err);
}

static int set_closed(void *target, YamlNode node, Error *err) {
    return yaml_each_item(node, add_closed, target, err);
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

/* A member is checked more strictly later, as part of each rule that names its group. */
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

static int egress_config_apply(YamlNode node, EgressConfig *egress, Error *err) {
    static const YamlKey keys[] = {
        {"hosts", set_hosts},     {"resolver", set_resolver},
        {"private", set_private}, {"closed_ranges", set_closed},
        {"ca_file", set_ca_file}, {"proxy", set_proxy},
        {"groups", set_groups},   {},
    };
    return yaml_apply(node, keys, egress, err);
}

static void egress_config_free(EgressConfig *egress) {
    free(egress->hosts);
    free(egress->opened);
    free(egress->closed);
    free(egress->ca_file);
    free_wiped(egress->proxy.authorization);
    json_decref(egress->groups);
}

static int set_egress(void *target, YamlNode node, Error *err) {
    return egress_config_apply(node, &((Config *)target)->egress, err);
}

int listen_address_parse(Str text, ListenAddress *ret, Error *err) {
    const char *colon = memrchr(text.ptr, ':', text.len);
    Str host = str_head(text, colon ? (size_t)(colon - text.ptr) : 0),
        port = str_skip(text, colon ? host.len + 1 : 0);
    if (str_strip_prefix(&host, STR("[")))
        str_strip_suffix(&host, STR("]"));
    if (address_parse(str_equal(host, STR("localhost")) ? STR("127.0.0.1") : host, &ret->address) < 0 ||
        port_parse(port, &ret->port, NULL) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not an address and a port; write it like 127.0.0.1:7447",
                    STR_ARG(text));
    return 0;
}

bool listen_address_is_wildcard(const ListenAddress *listen) {
    const AddressText address = address_format(&listen->address);
    return streq(address.text, "0.0.0.0") || streq(address.text, "::");
}

bool listen_address_is_loopback(const ListenAddress *listen) {
    const Address *address = &listen->address;
    return address_is_ipv4(address) ? address->bytes[12] == IN_LOOPBACKNET
                                    : memcmp(address->bytes, &in6addr_loopback, sizeof(address->bytes)) == 0;
}

int tenant_name_check(Str name, Error *err) {
    if (!str_is_word(name, "-_") || name.len > TENANT_MAX)
        return fail(err, -EINVAL,
                    "\"%.*s\" cannot name a tenant; use up to %d letters, digits, hyphens and underscores",
                    STR_ARG(name), TENANT_MAX);
    return 0;
}

static int set_listen(void *target, YamlNode node, Error *err) {
    return yaml_place(node, listen_address_parse(yaml_text(node), &((Config *)target)->listen, err), err);
}

static int set_certificate(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((Config *)target)->tls_certificate, err);
}

static int set_key(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((Config *)target)->tls_key, err);
}

static int add_tls_name(void *target, YamlNode node, Error *err) {
    Strv *names = target;
    Address address;
    Host host;
    if (names->count == MAX_TLS_NAMES)
        return yaml_fail(node, err, "there are too many names; give up to %d", MAX_TLS_NAMES);
    if (address_parse(yaml_text(node), &address) == 0)
        STR_COPY(host.name, str_from(address_format(&address).text));
    else
        TRY(yaml_place(node, host_parse(yaml_text(node), &host, err), err));
    strv_add(names, str_from(host.name));
    return 0;
}

static int set_tls_names(void *target, YamlNode node, Error *err) {
    return yaml_each_item(node, add_tls_name, &((Config *)target)->tls_names, err);
}

static int set_tls(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"certificate", set_certificate}, {"key", set_key}, {"names", set_tls_names}, {}};
    static const struct {
        const char *word;
        TlsMode mode;
    } words[] = {{"off", TLS_OFF}, {"false", TLS_OFF}, {"on", TLS_ON}, {"true", TLS_ON}};
    Config *config = target;
    FOR_EACH(each, words) {
        if (str_equal_nocase(yaml_text(node), str_from(each->word))) {
            config->tls = each->mode;
            return 0;
        }
    }
    if (node.node->type != YAML_MAPPING_NODE)
        return yaml_fail(
            node, err,
            "this is not a setting for tls; write on or off, or give `names`, or `certificate` and `key`");

    config->tls = TLS_ON;
    TRY(yaml_apply(node, keys, target, err));
    if (!config->tls_certificate != !config->tls_key)
        return yaml_fail(node, err, "tls needs both `certificate` and `key`; give two PEM files");
    if (config->tls_key && config->tls_names.count > 0)
        return yaml_fail(node, err,
                         "`names` is for a certificate that Airlock makes; remove it, or the two files");
    return 0;
}

static int set_port_domain(void *target, YamlNode node, Error *err) {
    return yaml_place(node, host_parse(yaml_text(node), &((Config *)target)->port_domain, err), err);
}

static int take_duration(YamlNode node, int (*parse)(Str, usec_t *, Error *), usec_t *ret, Error *err) {
    TRY(yaml_place(node, parse(yaml_text(node), ret, err), err));
    return *ret < SEC ? yaml_fail(node, err, "that is too short; give at least 1s") : 0;
}

static int set_watchdog(void *target, YamlNode node, Error *err) {
    return take_duration(node, parse_duration, &((Config *)target)->watchdog, err);
}

static int set_approval_timeout(void *target, YamlNode node, Error *err) {
    return take_duration(node, parse_duration, &((Config *)target)->approval_timeout, err);
}

static int set_audit_retention(void *target, YamlNode node, Error *err) {
    usec_t *retention = &((Config *)target)->audit_retention;
    *retention = NEVER;
    return str_equal(yaml_text(node), STR("forever")) ? 0
                                                      : take_duration(node, parse_retention, retention, err);
}

static int set_master_key(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((Config *)target)->master_key, err);
}

static int set_database(void *target, YamlNode node, Error *err) {
    Str url = yaml_text(node), rest = url;
    if (!str_strip_prefix(&rest, STR("postgresql://")) && !str_strip_prefix(&rest, STR("postgres://")))
        return yaml_fail(
            node, err,
            "that is not a database's URL; write it like postgresql://airlock@db.example.com/airlock");
    ((Config *)target)->database = str_dup(url);
    return 0;
}

static int set_advertise(void *target, YamlNode node, Error *err) {
    ((Config *)target)->advertise = str_dup(yaml_text(node));
    return 0;
}

static int set_node_lease(void *target, YamlNode node, Error *err) {
    usec_t *lease = &((Config *)target)->node_lease;
    TRY(take_duration(node, parse_duration, lease, err));
    return *lease < 2 * SEC || *lease > DAY
               ? yaml_fail(node, err, "that lease is out of range; give 2s to 24h")
               : 0;
}

static int set_metrics_listen(void *target, YamlNode node, Error *err) {
    return yaml_place(node, listen_address_parse(yaml_text(node), &((Config *)target)->metrics_listen, err),
                      err);
}

static int take_object_name(YamlNode node, char **ret, Error *err) {
    if (!str_is_word(yaml_text(node), "-."))
        return yaml_fail(node, err,
                         "this is not a name in Kubernetes; use letters, digits, hyphens and dots");
    *ret = str_dup(yaml_text(node));
    return 0;
}

static int set_node_service_account(void *target, YamlNode node, Error *err) {
    return take_object_name(node, &((KubernetesConfig *)target)->node_service_account, err);
}

static int set_ca_config_map(void *target, YamlNode node, Error *err) {
    return take_object_name(node, &((KubernetesConfig *)target)->ca_config_map, err);
}

static int set_credentials(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((KubernetesConfig *)target)->credentials, err);
}

static int set_kubernetes(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {{"node_service_account", set_node_service_account},
                                   {"ca_config_map", set_ca_config_map},
                                   {"credentials", set_credentials},
                                   {}};
    KubernetesConfig *kubernetes = &((Config *)target)->kubernetes;
    TRY(yaml_apply(node, keys, kubernetes, err));
    if (!kubernetes->node_service_account || !kubernetes->ca_config_map)
        return yaml_fail(node, err,
                         "a name is missing; give both `node_service_account` and `ca_config_map`");
    return 0;
}

static int set_cpu_template(void *target, YamlNode node, Error *err) {
    return yaml_take_path(node, &((Config *)target)->cpu_template, err);
}

static int set_registry(void *target, YamlNode node, Error *err) {
    if (!str_is_word(yaml_text(node), "-_.:"))
        return yaml_fail(node, err, "this is not a registry's host; write it like registry.example.com");
    ((Config *)target)->registry = str_dup(yaml_text(node));
    return 0;
}

static int set_build_cache(void *target, YamlNode node, Error *err) {
    return yaml_place(node, parse_size(yaml_text(node), &((Config *)target)->build_cache, err), err);
}

static int set_cache_size(void *target, YamlNode node, Error *err) {
    return yaml_place(node, parse_size(yaml_text(node), &((Config *)target)->cache_size, err), err);
}

static int set_bucket(StoreConfig *store, Str text, YamlNode node, Error *err) {
    Str bucket, prefix;
    str_cut(text, '/', &bucket, &prefix);
    if (!str_is_word(bucket, "-._") || !is_alnum(bucket.ptr[0]) || bucket.len > MAX_BUCKET)
        return yaml_fail(node, err, "this is not a bucket's name; write it like s3://bucket/prefix");
    for (Str rest = prefix, part; str_next(&rest, '/', &part);)
        if (!str_is_word(part, "-._=") || str_equal(part, STR(".")) || str_equal(part, STR("..")))
            return yaml_fail(node, err,
                             "this is not a prefix; use letters, digits and -._= between single slashes");
    store->bucket = str_dup(bucket);
    store->prefix = prefix.len ? xasprintf("%.*s/", (int)prefix.len, prefix.ptr) : xstrdup("");
    return 0;
}

static int set_store(void *target, YamlNode node, Error *err) {
    StoreConfig *store = &((Config *)target)->store;
    Str text = yaml_text(node);
    while (str_strip_suffix(&text, STR("/")))
        continue;
    if (text.len > MAX_STORE_LOCATION)
        return yaml_fail(node, err, "this is too long; use up to %d characters", MAX_STORE_LOCATION);
    store->location = str_dup(text);
    if (str_strip_prefix(&text, STR("s3://")))
        return set_bucket(store, text, node, err);
    if (str_has_control(text) || !str_strip_prefix(&text, STR("/")))
        return yaml_fail(node, err, "this is not a store; give s3://bucket/prefix, or a folder's full path");
    return 0;
}

int s3_endpoint_check(Str text, Error *err) {
    WebUrl url;
    if (str_has(text, '@') || url_parse_web(text, &url, NULL) < 0 || str_has(text, '?') || str_has(text, '#'))
        return fail(err, -EINVAL, "this is not an endpoint; write it like https://s3.example.com:9000");
    return 0;
}

int s3_region_check(Str text, Error *err) {
    if (!str_is_word(text, "-_") || text.len > MAX_REGION)
        return fail(err, -EINVAL, "this is not a region; write it like us-east-1");
    return 0;
}

static int set_endpoint(void *target, YamlNode node, Error *err) {
    ((StoreConfig *)target)->endpoint = str_dup(yaml_text(node));
    return yaml_place(node, s3_endpoint_check(yaml_text(node), err), err);
}

static int set_region(void *target, YamlNode node, Error *err) {
    ((StoreConfig *)target)->region = str_dup(yaml_text(node));
    return yaml_place(node, s3_region_check(yaml_text(node), err), err);
}

static int set_addressing_style(void *target, YamlNode node, Error *err) {
    const char *style = ((StoreConfig *)target)->addressing_style = str_dup(yaml_text(node));
    if (!streq(style, "auto") && !streq(style, "path") && !streq(style, "virtual"))
        return yaml_fail(node, err, "there is no such style; write auto, path or virtual");
    return 0;
}

static int set_s3(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"endpoint", set_endpoint}, {"region", set_region}, {"addressing_style", set_addressing_style}, {}};
    return yaml_apply(node, keys, &((Config *)target)->store, err);
}

static void store_config_free(StoreConfig *store) {
    free(store->location);
    free(store->bucket);
    free(store->prefix);
    free(store->endpoint);
    free(store->region);
    free(store->addressing_style);
}

static int set_encrypt_saves(void *target, YamlNode node, Error *err) {
    return yaml_take_flag(node, &((Config *)target)->encrypt_saves, err);
}

static int set_public_ports(void *target, YamlNode node, Error *err) {
    return yaml_take_flag(node, &((Config *)target)->public_ports, err);
}

static int set_limit(void *target, YamlNode key, YamlNode value, Error *err) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        uint64_t *limit = &((ResourceLimits *)target)->of[i];
        if (!str_equal(yaml_text(key), str_from(resource_names[i])))
            continue;
        if (i == RESOURCE_MEMORY || i == RESOURCE_DISK)
            return yaml_place(value, parse_size(yaml_text(value), limit, err), err);
        return str_to_u64(yaml_text(value), INT32_MAX, limit) < 0
                   ? yaml_fail(value, err, "this is not a count; give a whole number")
                   : 0;
    }
    return yaml_fail(key, err, "\"%.*s\" is not a key here; use sandboxes, cpus, memory, disk",
                     STR_ARG(yaml_text(key)));
}

static int set_capacity(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, set_limit, &((Config *)target)->capacity, err);
}

static int set_quota(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, set_limit, &((Config *)target)->quota, err);
}

static int add_tenant(void *target, YamlNode name, YamlNode quota, Error *err) {
    Config *config = target;
    TRY(yaml_place(name, tenant_name_check(yaml_text(name), err), err));
    TenantConfig *tenant = APPEND(config->tenants, config->n_tenants);
    tenant->quota = no_limits;
    STR_COPY(tenant->name, yaml_text(name));
    return yaml_each_pair(quota, set_limit, &tenant->quota, err);
}

static int set_tenants(void *target, YamlNode node, Error *err) {
    return yaml_each_pair(node, add_tenant, target, err);
}

static int add_pool(void *target, YamlNode name, YamlNode count, Error *err) {
    Config *config = target;
    PoolConfig pool = {};
    Str tenant, template;
    if (!str_cut(yaml_text(name), '/', &tenant, &template)) {
        template = tenant;
        tenant = STR(DEFAULT_TENANT);
    }
    TRY(yaml_place(name, tenant_name_check(tenant, err), err));
    STR_COPY(pool.tenant, tenant);
    if (!str_is_word(template, "-_.:") || !STR_COPY(pool.template, template))
        return yaml_fail(name, err, "this is not a template; write NAME, or TENANT/NAME");
    if (str_to_u64(yaml_text(count), MAX_SPARES, &pool.count) < 0)
        return yaml_fail(count, err, "this is not a count; give 0 to %d", MAX_SPARES);
    if (pool.count > 0)
        *APPEND(config->pools, config->n_pools) = pool;
    return 0;
}

static int set_pool(void *target, YamlNode node, Error *err) {
    Config *config = target;
    config->pool_follows_demand = str_equal(yaml_text(node), STR("auto"));
    return config->pool_follows_demand || str_equal(yaml_text(node), STR("0"))
               ? 0
               : yaml_each_pair(node, add_pool, target, err);
}

static int set_url(void *target, YamlNode node, Error *err) {
    char **url = &((Config *)target)->url;
    TRY(config_take_base_url(node, url, err));
    return strchr(strstr(*url, "//") + 2, '/')
               ? yaml_fail(node, err, "the server cannot be under a path; leave that out")
               : 0;
}

static int set_otlp(void *target, YamlNode node, Error *err) {
    return otlp_config_apply(node, &((Config *)target)->otlp, err);
}

static int set_sso(void *target, YamlNode node, Error *err) {
    SsoConfig *sso = &((Config *)target)->sso;
    TRY(sso_config_apply(node, sso, err));
    FOR_EACH_OF(group, sso->groups, sso->n_groups)
        TRY(yaml_place(node, tenant_name_check(str_from(group->tenant), err), err));
    return 0;
}

static int set_all(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"vmm", set_vmm},
        {"listen", set_listen},
        {"url", set_url},
        {"tls", set_tls},
        {"sso", set_sso},
        {"otlp", set_otlp},
        {"port_domain", set_port_domain},
        {"public_ports", set_public_ports},
        {"watchdog", set_watchdog},
        {"capacity", set_capacity},
        {"pool", set_pool},
        {"quota", set_quota},
        {"tenants", set_tenants},
        {"egress", set_egress},
        {"approval_timeout", set_approval_timeout},
        {"audit_retention", set_audit_retention},
        {"master_key", set_master_key},
        {"encrypt_saves", set_encrypt_saves},
        {"store", set_store},
        {"s3", set_s3},
        {"cache_size", set_cache_size},
        {"build_cache", set_build_cache},
        {"registry", set_registry},
        {"cpu_template", set_cpu_template},
        {"database", set_database},
        {"advertise", set_advertise},
        {"node_lease", set_node_lease},
        {"metrics_listen", set_metrics_listen},
        {"kubernetes", set_kubernetes},
        {},
    };
    const StoreConfig *store = &((Config *)target)->store;
    TRY(yaml_apply(node, keys, target, err));
    if ((store->endpoint || store->region || store->addressing_style) && !store->bucket)
        return yaml_fail(node, err, "`s3` is given without a bucket; add `store: s3://bucket/prefix`");
    return 0;
}

const char *config_certified_port_domain(const Config *config) {
    return streq(config->port_domain.name, "localhost") ? "airlock.localhost" : config->port_domain.name;
}

ResourceLimits config_quota(const Config *config, const char *tenant) {
    ResourceLimits quota = config->quota;
    for (size_t i = 0; i < config->n_tenants; i++)
        for (Resource j = 0; j < RESOURCE_COUNT && streq(config->tenants[i].name, tenant); j++)
            if (config->tenants[i].quota.of[j] != UNLIMITED)
                quota.of[j] = config->tenants[i].quota.of[j];
    return quota;
}

int config_read(Buf *out, Error *err) {
    int r = text_read_file(HOME_CONFIG, MAX_CONFIG, out, err);
    return r < 0 && r != -ENOENT ? fail_context(err, r, "cannot read %s/" HOME_CONFIG, home_path()) : 0;
}

int config_parse(Str text, Config *ret, Error *err) {
    _config_ Config config = {.vmm = "auto",
                              .port_domain = {"localhost"},
                              .watchdog = 2 * MINUTE,
                              .node_lease = 2 * MINUTE,
                              .approval_timeout = 10 * MINUTE,
                              .audit_retention = 90 * DAY,
                              .build_cache = 20 * GIB,
                              .cache_size = 20 * GIB,
                              .pool_follows_demand = true,
                              .capacity = no_limits,
                              .quota = no_limits};
    int r = yaml_parse(text, set_all, &config, err);
    if (r < 0)
        return fail_context(err, r, "%s/" HOME_CONFIG, home_path());
    *ret = config;
    config = (Config){};
    return 0;
}

void config_use_fleets_store(Config *config) {
    store_config_free(&config->store);
    config->store = (StoreConfig){xstrdup("of the fleet"), xstrdup(""), xstrdup(""), .is_fleets = true};
}

void config_free(Config *config) {
    egress_config_free(&config->egress);
    store_config_free(&config->store);
    otlp_config_free(&config->otlp);
    sso_config_free(&config->sso);
    free(config->url);
    free(config->master_key);
    free(config->registry);
    free_wiped(config->database);
    free(config->advertise);
    free(config->kubernetes.node_service_account);
    free(config->kubernetes.ca_config_map);
    free(config->kubernetes.credentials);
    free(config->cpu_template);
    free(config->tls_certificate);
    free(config->tls_key);
    strv_free(&config->tls_names);
    free(config->tenants);
    free(config->pools);
    *config = (Config){};
}
