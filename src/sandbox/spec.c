#include "sandbox/spec.h"

#include "base/units.h"
#include "crypto/primitives.h"

#include "protocol/guest.h"

enum {
    MAX_NAME = 63,
    MAX_VARIABLES = 4096,
    MAX_LABELS = 64,
    MAX_LABEL_TEXT = 256,
    MAX_STORED = 1 * MIB,
    DEFAULT_CHECKPOINTS_KEPT = 5,
};

#define DEFAULT_IDLE (30 * MINUTE)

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

int size_from_request(const json_t *request, VmSize *size, Error *err) {
    const json_t *cpus = json_object_get(request, "cpus");
    if (cpus)
        size->cpus = (uint64_t)json_integer_value(cpus);
    TRY(take_size(request, "memory", &size->memory, err));
    TRY(take_size(request, "disk", &size->disk, err));
    return vm_size_check(size, err);
}

VmSize template_size(const Template *template) {
    VmSize size = {.cpus = 1, .memory = 1 * GIB, .disk = 10 * GIB};
    size_from_request(template->settings, &size, NULL);
    return size;
}

static int take_interval(const json_t *request, const char *key, usec_t *interval, Error *err) {
    if (streq(json_text(request, key), "never"))
        *interval = 0;
    else if (streq(key, "idle_remove"))
        TRY(lifetime_from_request(request, key, MAX_TTL, interval, err));
    else
        TRY(duration_from_request(request, key, MAX_TTL, interval, err));
    if (*interval > 0 && *interval < SEC)
        return fail(err, -EINVAL, "\"%s\" is too short; give at least 1s, or never", key);
    return 0;
}

/* The stored form is a request too. */
static int take_timers(const json_t *request, SandboxSpec *spec, Error *err) {
    const json_t *keep = json_object_get(request, "checkpoint_keep");
    spec->idle = (IdlePolicy){.suspend = DEFAULT_IDLE};
    spec->checkpoint_keep = keep ? (uint64_t)json_integer_value(keep) : DEFAULT_CHECKPOINTS_KEPT;
    if (spec->checkpoint_keep < 1 || spec->checkpoint_keep > MAX_CHECKPOINTS)
        return fail(err, -EINVAL, "\"checkpoint_keep\" is out of range; give 1 to %d", MAX_CHECKPOINTS);
    TRY(take_interval(request, "idle_pause", &spec->idle.pause, err));
    TRY(take_interval(request, "idle", &spec->idle.suspend, err));
    TRY(take_interval(request, "idle_remove", &spec->idle.remove, err));
    return take_interval(request, "checkpoint_every", &spec->checkpoint_every, err);
}

static json_t *seconds(usec_t interval) {
    return interval % SEC ? json_real((double)interval / SEC) : json_integer((json_int_t)(interval / SEC));
}

static json_t *describe_timers(const SandboxSpec *spec) {
    return json_pack("{so, so, so, so, sI}", "idle_pause", seconds(spec->idle.pause), "idle",
                     seconds(spec->idle.suspend), "idle_remove", seconds(spec->idle.remove),
                     "checkpoint_every", seconds(spec->checkpoint_every), "checkpoint_keep",
                     (json_int_t)spec->checkpoint_keep);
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

int env_of_template(const json_t *settings, json_t *env, Error *err) {
    TRY(env_merge(env, json_object_get(settings, "env"), err));
    FOR_EACH(variable, trust_variables)
        json_object_set_new(env, variable->name, json_string(variable->value));
    return 0;
}

static int check_name(const char *name, Error *err) {
    if (name && (!str_is_word(str_from(name), "-_.") || !is_alnum(name[0]) || strlen(name) > MAX_NAME))
        return fail(err, -EINVAL,
                    "\"%.100s\" cannot name a sandbox; begin with a letter or digit, and use up to %d of "
                    "those, dots, hyphens and underscores",
                    name, MAX_NAME);
    return 0;
}

static int check_keys(json_t *request, Error *err) {
    static const char *const elsewhere[] = {
        "policy",     "cpus",        "memory",           "disk",           "disk_rate", "ttl", "idle",
        "idle_pause", "idle_remove", "checkpoint_every", "checkpoint_keep"};
    json_auto_t *rest = json_copy(request);
    FOR_EACH(key, elsewhere)
        json_object_del(rest, *key);
    return json_extract(rest, err, "{s?s, s?s, s?o, s?o, s?b !}", "name", &(const char *){NULL}, "template",
                        &(const char *){NULL}, "env", &(json_t *){NULL}, "labels", &(json_t *){NULL},
                        "leased", &(int){0});
}

int spec_from_request(json_t *request, const Template *template, const char *tenant, const VmmDriver *driver,
                      SandboxSpec *ret, Error *err) {
    const char *name = json_string_value(json_object_get(request, "name"));
    json_t *labels = json_object_get(request, "labels");
    TRY(check_keys(request, err));

    uint64_t disk_rate = 0;
    usec_t ttl = 0;
    TRY(take_size(request, "disk_rate", &disk_rate, err));
    TRY(lifetime_from_request(request, "ttl", MAX_TTL, &ttl, err));
    TRY(check_labels(labels, err));

    VmSize size = template_size(template);
    SandboxSpec timers = {};
    json_auto_t *env = json_object();
    TRY(check_name(name, err));
    TRY(size_from_request(request, &size, err));
    TRY(take_timers(request, &timers, err));
    TRY(env_of_template(template->settings, env, err));
    TRY(env_merge(env, json_object_get(request, "env"), err));
    if (template_is_saved(template) && size.disk != template_size(template).disk)
        return fail(err, -EINVAL, "the template \"%s\" brings its own disk; give no size for it",
                    template->label.name);

    json_auto_t *json = json_pack(
        "{si, ss, ss*, ss, ss, ss, ss, sI, sI, sI, sO, sb}", "version", SPEC_VERSION, "tenant", tenant,
        "name", name, "template",
        json_string_value(json_object_get(request, "template")) ?: template->label.name, "user",
        json_text(template->settings, "user"), "created", timestamp_now().text, "vmm", driver->name, "cpus",
        (json_int_t)size.cpus, "memory", (json_int_t)size.memory, "disk", (json_int_t)size.disk, "env", env,
        "leased", json_is_true(json_object_get(request, "leased")));
    json_object_update_new(json, describe_timers(&timers));
    json_object_update_new(json, json_pack("{ss, sO*}", "template_digest", template_digest(template),
                                           "workdir", json_object_get(template->settings, "workdir")));
    json_object_update_new(
        json, json_pack("{sI, sI, so, ss}", "disk_rate", (json_int_t)MIN(disk_rate, VM_MAX_DISK), "expires",
                        (json_int_t)(ttl ? clock_wall() + ttl : 0), "labels",
                        labels ? json_incref(labels) : json_object(), "port_secret", random_hex(24).text));
    if (json_dumpb(json, NULL, 0, JSON_COMPACT) > MAX_STORED)
        return fail(err, -E2BIG, "the sandbox's variables and labels take more than 1 MiB; give fewer");
    return spec_from_json(json, ret, err);
}

int spec_inherit(const SandboxSpec *parent, const char *parent_id, SandboxSpec *ret, Error *err) {
    static const char *const own[] = {"name", "idempotency_key", "request_digest"};
    json_auto_t *json = json_deep_copy(parent->json);
    FOR_EACH(key, own)
        json_object_del(json, *key);
    json_object_update_new(json,
                           json_pack("{ss, ss, ss, sb}", "parent", parent_id, "created", timestamp_now().text,
                                     "port_secret", random_hex(24).text, "leased", false));
    return spec_from_json(json, ret, err);
}

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err) {
    SandboxSpec spec = {.driver = vmm_find(json_text(json, "vmm"))};
    int version, leased;
    TRY(json_extract(json, err, "{si, ss, s?s, ss, ss, ss, so, sb}", "version", &version, "tenant",
                     &spec.tenant, "name", &spec.name, "template", &spec.template, "user", &spec.user,
                     "created", &spec.created, "env", &spec.env, "leased", &leased));
    if (version != SPEC_VERSION || !spec.driver)
        return fail(err, -EPROTO, "a sandbox was made by a newer Airlock; upgrade this one");
    TRY(size_from_request(json, &spec.size, err));
    TRY(take_timers(json, &spec, err));
    spec.leased = leased;
    spec.is_builder = json_is_true(json_object_get(json, "builder"));
    spec.workdir = json_text(json, "workdir");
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
