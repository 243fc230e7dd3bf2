#include "config/config.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "config/yaml.h"

#define MAX_CONFIG (1 * MIB)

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

static int set_ca_file(void *target, YamlNode node, Error *err) {
    if (yaml_text(node).len == 0)
        return yaml_fail(node, err, "ca_file names no file; give the path of a PEM file");
    ((EgressConfig *)target)->ca_file = str_dup(yaml_text(node));
    return 0;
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

static int set_all(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"vmm", set_vmm},
        {"egress", set_egress},
        {},
    };
    return yaml_apply(node, keys, target, err);
}

int config_read(Buf *out, Error *err) {
    int r = read_file(AT_FDCWD, HOME_CONFIG, MAX_CONFIG, out);
    return r < 0 && r != -ENOENT ? fail_code(err, r, "cannot read %s/" HOME_CONFIG, home_path()) : 0;
}

int config_parse(Str text, Config *ret, Error *err) {
    _config_ Config config = {.vmm = "auto"};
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
    *config = (Config){};
}
