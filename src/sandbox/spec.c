#include "sandbox/spec.h"

#include "base/crypto.h"
#include "base/units.h"

#include "wire/guest.h"

enum {
    VERSION = 1,
    MAX_NAME = 63,
    MAX_VARIABLES = 4096,
    MAX_LABELS = 64,
    MAX_LABEL_TEXT = 256,
    MAX_STORED = 1 * MIB,
};

/* For clients that bring a trust store of their own. */
static const struct {
    const char *name, *value;
} trust_variables[] = {
    {"SSL_CERT_FILE", GUEST_CA_BUNDLE},
    {"REQUESTS_CA_BUNDLE", GUEST_CA_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", GUEST_CA_FILE},
    {"AWS_CA_BUNDLE", GUEST_CA_BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", GUEST_CA_BUNDLE},
};

/* A number of bytes, or text such as "2G". Rounded up to a whole MiB. */
static int take_size(const json_t *request, const char *key, uint64_t *size, Error *err) {
    const json_t *value = json_object_get(request, key);
    if (json_is_string(value))
        TRY(parse_size(str_from(json_string_value(value)), size, err));
    else if (json_is_integer(value) && json_integer_value(value) >= 0)
        *size = (uint64_t)json_integer_value(value);
    else if (value)
        return fail(err, -EINVAL, "\"%s\" is not a size; give a number of bytes, or text like \"2G\"", key);
    *size = (*size + MIB - 1) / MIB * MIB;
    return 0;
}

int size_from_request(const json_t *request, VmSize *ret, Error *err) {
    const json_t *cpus = json_object_get(request, "cpus");
    VmSize size = {
        .cpus = cpus ? (uint64_t)json_integer_value(cpus) : 1, .memory = 1 * GIB, .disk = 10 * GIB};
    TRY(take_size(request, "memory", &size.memory, err));
    TRY(take_size(request, "disk", &size.disk, err));
    TRY(vm_size_check(&size, err));
    *ret = size;
    return 0;
}

static int check_labels(json_t *labels, Error *err) {
    if (labels && (!json_is_object(labels) || json_object_size(labels) > MAX_LABELS))
        return fail(err, -EINVAL, "\"labels\" must be an object of at most %d strings", MAX_LABELS);
    const char *name;
    json_t *value;
    json_object_foreach(labels, name, value)
        if (!str_is_word(str_from(name), "-_./") || strlen(name) > MAX_LABEL_TEXT || !json_is_string(value) ||
            json_string_length(value) > MAX_LABEL_TEXT)
            return fail(err, -EINVAL,
                        "\"%.100s\" cannot be a label; use letters, digits and -_./ for its name, and up to "
                        "%d bytes for each side",
                        name, MAX_LABEL_TEXT);
    return 0;
}

int env_merge(json_t *env, json_t *more, Error *err) {
    if (more && (!json_is_object(more) || json_object_size(more) > MAX_VARIABLES))
        return fail(err, -EINVAL, "\"env\" must be an object of at most %d strings", MAX_VARIABLES);
    const char *name;
    json_t *value;
    json_object_foreach(more, name, value) {
        if (!*name || strchr(name, '=') || !json_is_string(value))
            return fail(err, -EINVAL,
                        "\"%.100s\" cannot be a variable; give a name with no \"=\", and a string", name);
        json_object_set(env, name, value);
    }
    return 0;
}

static int make_env(const Template *template, json_t *asked, json_t *env, Error *err) {
    TRY(env_merge(env, json_object_get(template->settings, "env"), err));
    FOR_EACH(variable, trust_variables)
        json_object_set_new(env, variable->name, json_string(variable->value));
    return env_merge(env, asked, err);
}

static int check_name(const char *name, Error *err) {
    if (name && (!str_is_word(str_from(name), "-_.") || !is_alnum(name[0]) || strlen(name) > MAX_NAME))
        return fail(err, -EINVAL,
                    "\"%.100s\" cannot name a sandbox; begin with a letter or digit, and use up to %d of "
                    "those, dots, "
                    "hyphens and underscores",
                    name, MAX_NAME);
    return 0;
}

int spec_from_request(json_t *request, const char *tenant, const VmmDriver *driver, SandboxSpec *ret,
                      Error *err) {
    const char *name = NULL, *template_name = "base";
    json_t *asked_env = NULL, *labels = NULL, *unused;
    int leased = false;
    TRY(json_extract(request, err, "{s?s, s?s, s?o, s?o, s?o, s?b, s?o, s?o, s?o, s?o, s?o !}", "name", &name,
                     "template", &template_name, "env", &asked_env, "policy", &unused, "labels", &labels,
                     "leased", &leased, "cpus", &unused, "memory", &unused, "disk", &unused, "disk_rate",
                     &unused, "ttl", &unused));

    uint64_t disk_rate = 0;
    usec_t ttl = 0;
    TRY(take_size(request, "disk_rate", &disk_rate, err));
    TRY(duration_from_request(request, "ttl", MAX_TTL, &ttl, err));
    TRY(check_labels(labels, err));

    VmSize size;

    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *env = json_object();
    TRY(check_name(name, err));
    TRY(size_from_request(request, &size, err));

    TRY(template_open(template_name, &template, err));
    TRY(make_env(&template, asked_env, env, err));

    json_auto_t *json = json_pack(
        "{si, ss, ss*, ss, ss, ss, ss, sI, sI, sI, sO, sb}", "version", VERSION, "tenant", tenant, "name",
        name, "template", template_name, "user", json_text(template.settings, "user"), "created",
        timestamp_now().text, "vmm", driver->name, "cpus", (json_int_t)size.cpus, "memory",
        (json_int_t)size.memory, "disk", (json_int_t)size.disk, "env", env, "leased", leased);
    json_object_update_new(
        json, json_pack("{sI, sI, so, ss}", "disk_rate", (json_int_t)MIN(disk_rate, VM_MAX_DISK), "expires",
                        (json_int_t)(ttl ? clock_wall() + ttl : 0), "labels",
                        labels ? json_incref(labels) : json_object(), "port_secret", random_hex(24).text));
    if (json_dumpb(json, NULL, 0, JSON_COMPACT) > MAX_STORED)
        return fail(err, -E2BIG, "the sandbox's variables and labels take more than 1 MiB; give fewer");
    return spec_from_json(json, ret, err);
}

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err) {
    SandboxSpec spec = {.driver = vmm_find(json_text(json, "vmm"))};
    int version, leased;
    TRY(json_extract(json, err, "{si, ss, s?s, ss, ss, ss, so, sb}", "version", &version, "tenant",
                     &spec.tenant, "name", &spec.name, "template", &spec.template, "user", &spec.user,
                     "created", &spec.created, "env", &spec.env, "leased", &leased));
    if (version != VERSION || !spec.driver)
        return fail(err, -EPROTO, "a sandbox was made by a newer Airlock; upgrade this one");
    TRY(size_from_request(json, &spec.size, err));
    spec.leased = leased;
    spec.labels = json_object_get(json, "labels");
    spec.disk_rate = (uint64_t)json_integer_value(json_object_get(json, "disk_rate"));
    spec.expires = (usec_t)json_integer_value(json_object_get(json, "expires"));
    spec.json = json_incref(json);
    *ret = spec;
    return 0;
}

void spec_free(SandboxSpec *spec) {
    json_decref(spec->json);
    *spec = (SandboxSpec){};
}
