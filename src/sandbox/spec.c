#include "sandbox/spec.h"

#include "base/alloc.h"
#include "base/units.h"
#include "copy/diff.h"
#include "crypto/token.h"
#include "protocol/guest.h"
#include "protocol/workspace.h"

enum {
    SPEC_VERSION = 1,
    MAX_NAME = 63,
    MAX_VARIABLES = 4096,
    MAX_LABELS = 64,
    MAX_LABEL_TEXT = 256,
    MAX_WORKSPACE = 8 * KIB,
    MAX_STORED = 1 * MIB,
    DEFAULT_CHECKPOINTS_KEPT = 5,
};

#define DEFAULT_IDLE (30 * MINUTE)

/* The strings that are stored under the name of their field. An optional one is left out when it is empty. */
#define TEXT_FIELD(field, is_optional) {#field, offsetof(SandboxSpec, field), is_optional}
static const struct TextField {
    const char *key;
    size_t offset;
    bool is_optional;
} text_fields[] = {
    TEXT_FIELD(tenant, false),
    TEXT_FIELD(template, false),
    TEXT_FIELD(user, false),
    TEXT_FIELD(created, false),
    TEXT_FIELD(template_digest, true),
    TEXT_FIELD(workdir, true),
    TEXT_FIELD(key, true),
    TEXT_FIELD(parent, true),
    TEXT_FIELD(port_secret, true),
    TEXT_FIELD(idempotency_key, true),
    TEXT_FIELD(request_digest, true),
};

/* The other stored members that have a field. "terms" is `policy`, and "news" is `identity_flags`. */
static const char *const other_keys[] = {
    "epoch",
    "volumes_epoch",
    "moving",
    "version",
    "name",
    "env",
    "labels",
    "terms",
    "vmm",
    "platform",
    "cpus",
    "memory",
    "disk",
    "disk_rate",
    "expires",
    "on_timeout",
    "idle_pause",
    "idle",
    "idle_remove",
    "checkpoint_every",
    "checkpoint_keep",
    "leased",
    "builder",
    "helper",
    "volumes",
    "workspace",
    "forked_by",
    "answers",
    "news",
    "revision",
};

static const char *const on_timeout_names[] = {
    [EXPIRY_TTL] = NULL, [EXPIRY_TIMEOUT_REMOVES] = "remove", [EXPIRY_TIMEOUT_SUSPENDS] = "suspend"};

/* For programs that do not use the system's trust store. */
static const struct {
    const char *name, *value;
} trust_variables[] = {
    {"SSL_CERT_FILE", GUEST_CA_BUNDLE},
    {"REQUESTS_CA_BUNDLE", GUEST_CA_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", GUEST_CA_FILE},
    {"AWS_CA_BUNDLE", GUEST_CA_BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", GUEST_CA_BUNDLE},
};

int bytes_from_request(const json_t *request, const char *key, uint64_t *size, Error *err) {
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
    TRY(bytes_from_request(request, "memory", &size->memory, err));
    TRY(bytes_from_request(request, "disk", &size->disk, err));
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

/* The stored form has the same members as a request, so this reads both. */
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

json_t *spec_describe_timers(const SandboxSpec *spec) {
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
                        "%d bytes each for its name and its value",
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
    static const char *const elsewhere[] = {"policy",
                                            "cpus",
                                            "memory",
                                            "disk",
                                            "disk_rate",
                                            "ttl",
                                            "idle",
                                            "idle_pause",
                                            "idle_remove",
                                            "checkpoint_every",
                                            "checkpoint_keep",
                                            "volumes",
                                            "workspace"};
    json_auto_t *rest = json_copy(request);
    FOR_EACH(key, elsewhere)
        json_object_del(rest, *key);
    return json_extract(rest, err, "{s?s, s?s, s?o, s?o, s?b !}", "name", &(const char *){NULL}, "template",
                        &(const char *){NULL}, "env", &(json_t *){NULL}, "labels", &(json_t *){NULL},
                        "leased", &(int){0});
}

/* Its folder is emptied before the files are sent, and that must not delete a volume's. */
static int check_apart_from_workspace(const VolumeMount *mount, Error *err) {
    static const char *const folders[] = {WORKSPACE_PATH "/", WORKSPACE_STORE "/"};
    _free_ char *path = xasprintf("%s/", mount->path);
    FOR_EACH(folder, folders)
        if (strncmp(path, *folder, MIN(strlen(path), strlen(*folder))) == 0)
            return fail(err, -EINVAL, "a volume at %s would overlap the workspace's %s; mount it elsewhere",
                        mount->path, *folder);
    return 0;
}

static int take_workspace(json_t *workspace, SandboxSpec *spec, Error *err) {
    const char *base, *head = NULL, *text;
    if (!workspace)
        return 0;
    TRY(json_extract(workspace, err, "{ss, s?s, s?s, s?s, s?s !}", "base", &base, "head", &head, "source",
                     &text, "origin", &text, "user", &text));
    if (!git_id_parse(str_from(base), NULL) || (head && !git_id_parse(str_from(head), NULL)) ||
        json_dumpb(workspace, NULL, 0, JSON_COMPACT) > MAX_WORKSPACE)
        return fail(err, -EINVAL,
                    "\"workspace\" is malformed; have `airlock create --workspace DIR` make it");
    FOR_EACH_OF(mount, spec->volumes.items, spec->volumes.count)
        TRY(check_apart_from_workspace(mount, err));
    spec->workspace = json_incref(workspace);
    spec_set_text(&spec->workdir, WORKSPACE_PATH);
    return 0;
}

json_t *spec_describe_workspace(const SandboxSpec *spec) {
    if (!spec->workspace)
        return json_null();
    json_t *description = json_pack("{ss}", "path", WORKSPACE_PATH);
    json_object_update(description, spec->workspace);
    return description;
}

static char **text_slot(const SandboxSpec *spec, const struct TextField *field) {
    return (char **)((char *)spec + field->offset);
}

void spec_set_text(char **field, const char *text) {
    char *copy = xstrdup(text);
    free(*field);
    *field = copy;
}

void spec_set_policy(SandboxSpec *spec, EffectivePolicy *policy) {
    effective_policy_ref(policy);
    effective_policy_unref(spec->policy);
    spec->policy = policy;
}

static void mark_as_new(SandboxSpec *spec) {
    spec_set_text(&spec->created, timestamp_now().text);
    spec_set_text(&spec->port_secret, token_secret_new().text);
}

/* What every new spec starts as. `name` may be NULL. */
static SandboxSpec spec_new(const char *tenant, const char *name, const VmmDriver *driver, VmSize size) {
    SandboxSpec spec = {.name = name ? xstrdup(name) : NULL,
                        .env = json_object(),
                        .labels = json_object(),
                        .policy = effective_policy_from_json(NULL),
                        .driver = driver,
                        .size = size,
                        .idle.suspend = DEFAULT_IDLE,
                        .checkpoint_keep = DEFAULT_CHECKPOINTS_KEPT,
                        .extensions = json_object()};
    FOR_EACH(field, text_fields)
        spec_set_text(text_slot(&spec, field), "");
    spec_set_text(&spec.tenant, tenant);
    mark_as_new(&spec);
    return spec;
}

static SandboxSpec spec_take(SandboxSpec *spec) {
    SandboxSpec taken = *spec;
    *spec = (SandboxSpec){};
    return taken;
}

int spec_from_request(json_t *request, const Template *template, const char *tenant, const VmmDriver *driver,
                      SandboxSpec *ret, Error *err) {
    TRY(check_keys(request, err));
    _spec_ SandboxSpec spec = spec_new(tenant, json_string_value(json_object_get(request, "name")), driver,
                                       template_size(template));
    json_t *labels = json_object_get(request, "labels");
    usec_t ttl = 0;
    TRY(bytes_from_request(request, "disk_rate", &spec.disk_rate, err));
    TRY(lifetime_from_request(request, "ttl", MAX_TTL, &ttl, err));
    TRY(check_labels(labels, err));
    TRY(volume_mounts_parse(json_object_get(request, "volumes"), false, &spec.volumes, err));
    TRY(check_name(spec.name, err));
    TRY(size_from_request(request, &spec.size, err));
    TRY(take_timers(request, &spec, err));
    TRY(env_of_template(template->settings, spec.env, err));
    TRY(env_merge(spec.env, json_object_get(request, "env"), err));
    if (template_is_saved(template) && spec.size.disk != template_size(template).disk)
        return fail(err, -EINVAL,
                    "the template \"%s\" has its own disk, whose size is fixed; ask for no disk size",
                    template->label.name);

    spec_set_text(&spec.template,
                  json_string_value(json_object_get(request, "template")) ?: template->label.name);
    spec_set_text(&spec.template_digest, template_digest(template));
    spec_set_text(&spec.user, json_text(template->settings, "user"));
    spec_set_text(&spec.workdir, json_text(template->settings, "workdir"));
    TRY(take_workspace(json_object_get(request, "workspace"), &spec, err));
    json_object_update(spec.labels, labels);
    spec.disk_rate = MIN(spec.disk_rate, VM_MAX_DISK);
    spec.expires = ttl ? clock_wall() + ttl : 0;
    spec.leased = json_is_true(json_object_get(request, "leased"));

    json_auto_t *stored = spec_to_json(&spec);
    if (json_dumpb(stored, NULL, 0, JSON_COMPACT) > MAX_STORED)
        return fail(err, -E2BIG, "the sandbox's variables and labels take more than 1 MiB; give fewer");
    *ret = spec_take(&spec);
    return 0;
}

SandboxSpec spec_for_fork(const SandboxSpec *parent, const char *parent_id) {
    SandboxSpec spec = *parent;
    FOR_EACH(field, text_fields)
        *text_slot(&spec, field) = xstrdup(*text_slot(parent, field));
    json_incref(spec.env);
    json_incref(spec.labels);
    json_incref(spec.platform);
    json_incref(spec.workspace);
    effective_policy_ref(spec.policy);
    spec.extensions = json_deep_copy(parent->extensions);
    spec.forked_by = (Strv){};
    FOR_EACH_OF(key, parent->forked_by.items, parent->forked_by.count)
        STRV_ADD(&spec.forked_by, *key);
    spec.answers = NULL;
    spec.n_answers = 0;
    FOR_EACH_OF(answer, parent->answers, parent->n_answers)
        *APPEND(spec.answers, spec.n_answers) = *answer;

    spec.name = NULL;
    spec.leased = spec.is_helper = spec.is_moving = false;
    spec.volumes_epoch = 0;
    spec.volumes = volume_mounts_for_fork(&parent->volumes);
    spec_set_text(&spec.idempotency_key, "");
    spec_set_text(&spec.request_digest, "");
    spec_set_text(&spec.parent, parent_id);
    mark_as_new(&spec);
    return spec;
}

SandboxSpec spec_minimal(const char *tenant, const char *name, const VmmDriver *driver, VmSize size) {
    SandboxSpec spec = spec_new(tenant, name, driver, size);
    spec_set_text(&spec.template, "unknown");
    spec_set_text(&spec.user, "root");
    return spec;
}

static uint64_t stored_number(const json_t *json, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(json, key));
}

static void read_approval_state(const json_t *json, SandboxSpec *spec) {
    const char *key;
    const json_t *value;
    json_object_foreach(json_object_get(json, "forked_by"), key, value)
        STRV_ADD(&spec->forked_by, key);
    json_object_foreach(json_object_get(json, "answers"), key, value) {
        TaskAnswer *answer = APPEND(spec->answers, spec->n_answers);
        STR_COPY(answer->subject, str_from(key));
        STR_COPY(answer->approval_id, str_from(json_text(value, "id")));
        answer->is_approved = json_is_true(json_object_get(value, "approved"));
    }
}

static void write_approval_state(const SandboxSpec *spec, json_t *json) {
    json_auto_t *keys = json_object(), *answers = json_object();
    FOR_EACH_OF(key, spec->forked_by.items, spec->forked_by.count)
        json_object_set_new(keys, *key, json_true());
    FOR_EACH_OF(answer, spec->answers, spec->n_answers)
        json_object_set_new(
            answers, answer->subject,
            json_pack("{ss, sb}", "id", answer->approval_id, "approved", answer->is_approved));
    if (spec->forked_by.count > 0)
        json_object_set(json, "forked_by", keys);
    if (spec->n_answers > 0)
        json_object_set(json, "answers", answers);
}

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err) {
    _spec_ SandboxSpec spec = {.driver = vmm_find(json_text(json, "vmm"))};
    const char *name = NULL, *text;
    json_t *env;
    int version, leased;
    TRY(json_extract(json, err, "{si, ss, s?s, ss, ss, ss, so, sb}", "version", &version, "tenant", &text,
                     "name", &name, "template", &text, "user", &text, "created", &text, "env", &env, "leased",
                     &leased));
    if (version != SPEC_VERSION || !spec.driver)
        return fail(err, -EPROTO, "a sandbox was made by a newer Airlock; upgrade this one");
    TRY(size_from_request(json, &spec.size, err));
    TRY(take_timers(json, &spec, err));
    TRY(volume_mounts_parse(json_object_get(json, "volumes"), true, &spec.volumes, err));

    spec.extensions = json_copy(json);
    FOR_EACH(field, text_fields) {
        spec_set_text(text_slot(&spec, field), json_text(json, field->key));
        json_object_del(spec.extensions, field->key);
    }
    FOR_EACH(key, other_keys)
        json_object_del(spec.extensions, *key);

    spec.name = name ? xstrdup(name) : NULL;
    spec.env = json_incref(env);
    spec.labels = json_incref(json_object_get(json, "labels")) ?: json_object();
    spec.policy = effective_policy_from_json(json_object_get(json, "terms"));
    spec.platform = json_incref(json_object_get(json, "platform"));
    spec.workspace = json_incref(json_object_get(json, "workspace"));
    spec.disk_rate = stored_number(json, "disk_rate");
    spec.expires = stored_number(json, "expires");
    if (json_object_get(json, "on_timeout"))
        spec.expiry = streq(json_text(json, "on_timeout"), on_timeout_names[EXPIRY_TIMEOUT_SUSPENDS])
                          ? EXPIRY_TIMEOUT_SUSPENDS
                          : EXPIRY_TIMEOUT_REMOVES;
    spec.leased = leased;
    spec.is_builder = json_is_true(json_object_get(json, "builder"));
    spec.is_helper = json_is_true(json_object_get(json, "helper"));
    spec.identity_flags = stored_number(json, "news");
    spec.revision = stored_number(json, "revision");
    spec.epoch = stored_number(json, "epoch");
    spec.volumes_epoch = stored_number(json, "volumes_epoch");
    spec.is_moving = json_flag(json, "moving");
    read_approval_state(json, &spec);
    *ret = spec_take(&spec);
    return 0;
}

/* NULL for 0, which json_pack() leaves out. */
static json_t *optional_number(uint64_t number) {
    return number ? json_integer((json_int_t)number) : NULL;
}

json_t *spec_to_json(const SandboxSpec *spec) {
    json_t *json = json_pack("{si, ss*}", "version", SPEC_VERSION, "name", spec->name);
    FOR_EACH(field, text_fields)
        if (!field->is_optional || **text_slot(spec, field))
            json_object_set_new(json, field->key, json_string(*text_slot(spec, field)));
    json_object_update_new(json, json_pack("{ss, sO*, sI, sI, sI, sI}", "vmm", spec->driver->name, "platform",
                                           spec->platform, "cpus", (json_int_t)spec->size.cpus, "memory",
                                           (json_int_t)spec->size.memory, "disk", (json_int_t)spec->size.disk,
                                           "disk_rate", (json_int_t)spec->disk_rate));
    json_object_update_new(json, json_pack("{sO, sO, so}", "env", spec->env, "labels", spec->labels, "terms",
                                           effective_policy_to_json(spec->policy)));
    json_object_update_new(json, spec_describe_timers(spec));
    json_object_update_new(json, json_pack("{sI, ss*, sb, so*}", "expires", (json_int_t)spec->expires,
                                           "on_timeout", on_timeout_names[spec->expiry], "leased",
                                           spec->leased, "builder", spec->is_builder ? json_true() : NULL));
    json_object_update_new(json, json_pack("{so*, so*}", "news", optional_number(spec->identity_flags),
                                           "revision", optional_number(spec->revision)));
    json_object_update_new(json, json_pack("{so*, so*, so*}", "epoch", optional_number(spec->epoch),
                                           "volumes_epoch", optional_number(spec->volumes_epoch), "moving",
                                           spec->is_moving ? json_true() : NULL));
    if (spec->volumes.count > 0)
        json_object_update_new(json,
                               json_pack("{so, so*}", "volumes", volume_mounts_to_json(&spec->volumes, true),
                                         "helper", spec->is_helper ? json_true() : NULL));
    if (spec->workspace)
        json_object_set(json, "workspace", spec->workspace);
    write_approval_state(spec, json);
    json_object_update_missing(json, spec->extensions);
    return json;
}

void spec_free(SandboxSpec *spec) {
    FOR_EACH(field, text_fields)
        free_wiped(*text_slot(spec, field));
    free(spec->name);
    json_decref(spec->env);
    json_decref(spec->labels);
    effective_policy_unref(spec->policy);
    json_decref(spec->platform);
    json_decref(spec->workspace);
    strv_free(&spec->forked_by);
    free(spec->answers);
    free(spec->volumes.items);
    json_decref(spec->extensions);
    *spec = (SandboxSpec){};
}
