#include "config/config.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/units.h"
#include "config/yaml.h"

#define MAX_CONFIG (1 * MIB)

const char *const resource_names[] = {"sandboxes", "cpus", "memory", "disk"};

static const Allowance no_limits = {{UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED}};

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

static int add_private(void *target, YamlNode node, Error *err) {
    EgressConfig *egress = target;
    if (range_parse(yaml_text(node), APPEND(egress->opened, egress->n_opened)) < 0)
        return yaml_fail(node, err, "this is not an address range; write it like 10.0.0.0/8");
    return 0;
}

static int set_private(void *target, YamlNode node, Error *err) {
    return yaml_each_item(node, add_private, target, err);
}

static int set_path(char **path, YamlNode node, Error *err) {
    if (yaml_text(node).len == 0)
        return yaml_fail(node, err, "this names no file; give the path of a PEM file");
    *path = str_dup(yaml_text(node));
    return 0;
}

static int set_ca_file(void *target, YamlNode node, Error *err) {
    return set_path(&((EgressConfig *)target)->ca_file, node, err);
}

static int set_egress(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"hosts", set_hosts},
        {"resolver", set_resolver},
        {"private", set_private},
        {"ca_file", set_ca_file},
        {},
    };
    return yaml_apply(node, keys, &((Config *)target)->egress, err);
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
    return set_path(&((Config *)target)->tls_certificate, node, err);
}

static int set_key(void *target, YamlNode node, Error *err) {
    return set_path(&((Config *)target)->tls_key, node, err);
}

static int set_tls(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {{"certificate", set_certificate}, {"key", set_key}, {}};
    const Config *config = target;
    TRY(yaml_apply(node, keys, target, err));
    return config->tls_certificate && config->tls_key
               ? 0
               : yaml_fail(node, err, "tls needs both `certificate` and `key`; give two PEM files");
}

static int set_port_domain(void *target, YamlNode node, Error *err) {
    return yaml_place(node, host_parse(yaml_text(node), &((Config *)target)->port_domain, err), err);
}

static int set_watchdog(void *target, YamlNode node, Error *err) {
    usec_t *watchdog = &((Config *)target)->watchdog;
    TRY(yaml_place(node, parse_duration(yaml_text(node), watchdog, err), err));
    return *watchdog < SEC ? yaml_fail(node, err, "no VMM is that quick; give at least 1s") : 0;
}

static int set_limit(void *target, YamlNode key, YamlNode value, Error *err) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        uint64_t *limit = &((Allowance *)target)->of[i];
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

static int set_all(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"vmm", set_vmm},           {"listen", set_listen},
        {"tls", set_tls},           {"port_domain", set_port_domain},
        {"watchdog", set_watchdog}, {"capacity", set_capacity},
        {"quota", set_quota},       {"tenants", set_tenants},
        {"egress", set_egress},     {},
    };
    return yaml_apply(node, keys, target, err);
}

Allowance config_quota(const Config *config, const char *tenant) {
    Allowance quota = config->quota;
    for (size_t i = 0; i < config->n_tenants; i++)
        for (Resource j = 0; j < RESOURCE_COUNT && streq(config->tenants[i].name, tenant); j++)
            if (config->tenants[i].quota.of[j] != UNLIMITED)
                quota.of[j] = config->tenants[i].quota.of[j];
    return quota;
}

int config_read(Buf *out, Error *err) {
    int r = read_file(AT_FDCWD, HOME_CONFIG, MAX_CONFIG, out);
    return r < 0 && r != -ENOENT ? fail_code(err, r, "cannot read %s/" HOME_CONFIG, home_path()) : 0;
}

int config_parse(Str text, Config *ret, Error *err) {
    _config_ Config config = {.vmm = "auto",
                              .port_domain = {"localhost"},
                              .watchdog = 2 * MINUTE,
                              .capacity = no_limits,
                              .quota = no_limits};
    int r = yaml_parse(text, set_all, &config, err);
    if (r < 0)
        return fail_context(err, r, "%s/" HOME_CONFIG, home_path());
    *ret = config;
    config = (Config){};
    return 0;
}

void config_free(Config *config) {
    free(config->egress.hosts);
    free(config->egress.opened);
    free(config->egress.ca_file);
    free(config->tls_certificate);
    free(config->tls_key);
    free(config->tenants);
    *config = (Config){};
}
