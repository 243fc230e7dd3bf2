#include "template/build/definition.h"

#include <inttypes.h>

#include "archive/mode_change.h"
#include "base/alloc.h"
#include "protocol/guest.h"
#include "sandbox/spec.h"
#include "store/build_cache.h"

/* Raise this whenever the same steps would make a different image. */
#define CACHE_REVISION "2"

#define DEFAULT_STEP_TIMEOUT (1 * HOUR)
#define DEFAULT_READY_TIMEOUT (5 * MINUTE)

enum {
    MAX_LIST = 4096,
    MAX_SETTINGS = 1 * MIB,
};

Sha256 stage_key(const Stage *stage, size_t count) {
    return count ? stage->steps[count - 1].key : stage->first_key;
}

static int check_list(const json_t *list, const char *name, Error *err) {
    _strv_ Strv items = {};
    TRY(json_to_strv(list, name, MAX_LIST, &items, err));
    return list && items.count == 0 ? fail(err, -EINVAL, "\"%s\" is empty; leave it out, or fill it", name)
                                    : 0;
}

static int check_earlier(const BuildDefinition *definition, int index, Error *err) {
    if (index < -1 || index >= (int)definition->n_stages - 1)
        return fail(err, -EINVAL, "there is no earlier stage %d; count them from 0", index);
    return 0;
}

/* Takes the fields that say which files are meant out of `json`, which is a copy. */
static int parse_files(const BuildDefinition *definition, json_t *json, StepFiles *files, Error *err) {
    static const char *const keys[] = {"uploads", "from", "sources", "exclude", "parents", "download"};
    json_t *download = NULL;
    TRY(json_extract(json, err, "{s?o, s?i, s?o, s?o, s?b, s?o}", "uploads", &files->uploads, "from",
                     &files->from, "sources", &files->sources, "exclude", &files->excluded, "parents",
                     &files->keeps_parents, "download", &download));
    FOR_EACH(key, keys)
        json_object_del(json, *key);
    TRY(check_earlier(definition, files->from, err));
    TRY(check_list(files->sources, "sources", err) ?: check_list(files->excluded, "exclude", err));
    TRY(check_list(files->uploads, "uploads", err));
    for (size_t i = 0; i < json_array_size(files->uploads); i++)
        TRY(cache_key_check(json_string_value(json_array_get(files->uploads, i)), err));
    if (!download)
        return 0;

    const Stage *tools = files->from < 0 ? NULL : &definition->stages[files->from];
    if (!tools || !tools->template.settings || tools->n_steps > 0)
        return fail(err, -EINVAL, "a download needs a \"from\" that is a template with no steps");
    TRY(json_extract(download, err, "{so, s?b !}", "argv", &files->download, "pinned", &files->is_pinned));
    return check_list(files->download, "argv", err);
}

static size_t count_streams(const StepFiles *files) {
    return json_array_size(files->uploads) + (files->from >= 0);
}

static int parse_layers(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    TRY(json_extract(json, err, "{ss, ss !}", "kind", &(char *){NULL}, "text", &step->text));
    return step->files.uploads && step->files.from < 0
               ? 0
               : fail(err, -EINVAL, "layers need \"uploads\", and take no \"from\"");
}

static int parse_copy(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    json_t *mode = NULL;
    TRY(json_extract(json, err, "{ss, ss, ss, s?s, s?o, s?s, s?b, s?b !}", "kind", &(char *){NULL}, "text",
                     &step->text, "to", &step->to, "owner", &step->owner, "mode", &mode, "within",
                     &step->within, "unpack", &step->unpacks, "replace", &step->replaces));
    json_int_t bits = json_is_integer(mode) ? json_integer_value(mode) : -1;
    step->mode_change = json_string_value(mode);
    if (step->to[0] != '/' || count_streams(&step->files) > 1 || bits > 07777 ||
        (mode && !json_is_integer(mode) && mode_change(step->mode_change ?: "", &(mode_t){0}) < 0))
        return fail(err, -EINVAL,
                    "a copy needs an absolute \"to\", at most one upload or a \"from\", and a mode that is "
                    "symbolic or of 12 bits");
    step->mode = bits < 0 ? -1 : (int)bits;
    return 0;
}

static bool is_complete(const StepMount *mount) {
    size_t n_streams = count_streams(&mount->files);
    if (mount->target ? mount->target[0] != '/' : mount->type != MOUNT_SECRET)
        return false;
    if (mount->files.download || (uint64_t)(mount->uid | mount->gid) > UINT32_MAX ||
        (uint64_t)mount->mode > 07777 || mount->size < 0)
        return false;
    switch (mount->type) {
    case MOUNT_BIND:
        return n_streams == 1;
    case MOUNT_CACHE:
        return n_streams <= 1 && mount->id;
    case MOUNT_SECRET:
        return n_streams == 0 && mount->id;
    default:
        return n_streams == 0;
    }
}

static int parse_mount(const BuildDefinition *definition, json_t *json, StepMount *mount, Error *err) {
    static const char *const types[] = {[MOUNT_BIND] = "bind",
                                        [MOUNT_CACHE] = "cache",
                                        [MOUNT_TMPFS] = "tmpfs",
                                        [MOUNT_SECRET] = "secret",
                                        [MOUNT_FILE] = "file"};
    json_auto_t *rest = json_copy(json);
    *mount = (StepMount){.json = json, .files.from = -1};
    while (mount->type < COUNT(types) && !streq(types[mount->type], json_text(json, "type")))
        mount->type++;
    if (mount->type == COUNT(types))
        return fail(err, -EINVAL, "a mount's \"type\" must be bind, cache, tmpfs, secret or file");
    mount->mode = mount->type == MOUNT_CACHE ? 0755 : 0400;
    TRY(parse_files(definition, rest, &mount->files, err));
    TRY(json_extract(rest, err, "{ss, s?s, s?b, s?I, s?I, s?I, s?I, s?s, s?s, s?b, s?s !}", "type",
                     &(char *){NULL}, "target", &mount->target, "read_only", &mount->is_read_only, "uid",
                     &mount->uid, "gid", &mount->gid, "mode", &mount->mode, "size", &mount->size, "id",
                     &mount->id, "env", &mount->variable, "required", &mount->is_required, "content",
                     &mount->content));
    return is_complete(mount)
               ? 0
               : fail(err, -EINVAL, "a %s mount lacks a field or has a wrong one; see the API's description",
                      types[mount->type]);
}

static int parse_run(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    json_auto_t *merged = json_object();
    json_t *mounts = NULL;
    TRY(json_extract(json, err, "{ss, ss, so, s?o, s?o, s?s, s?s, s?b, s?o !}", "kind", &(char *){NULL},
                     "text", &step->text, "argv", &step->argv, "env", &step->env, "uncached_env",
                     &step->uncached_env, "user", &step->user, "cwd", &step->cwd, "offline",
                     &step->is_offline, "mounts", &mounts));
    if (count_streams(&step->files) > 0 || (mounts && !json_is_array(mounts)) ||
        json_array_size(mounts) > GUEST_MAX_BUILD_MOUNTS)
        return fail(err, -EINVAL, "a run takes files only through a list of up to %d mounts",
                    GUEST_MAX_BUILD_MOUNTS);
    for (size_t i = 0; i < json_array_size(mounts); i++)
        TRY(parse_mount(definition, json_array_get(mounts, i), APPEND(step->mounts, step->n_mounts), err));
    return check_list(step->argv, "argv", err) ?: env_merge(merged, step->env, err) ?: env_merge(merged, step->uncached_env, err);
}

static const struct {
    const char *name;
    int (*parse)(const BuildDefinition *definition, json_t *json, Step *step, Error *err);
} kinds[] = {[STEP_LAYERS] = {"layers", parse_layers},
             [STEP_COPY] = {"copy", parse_copy},
             [STEP_RUN] = {"run", parse_run}};

static int add_step(BuildDefinition *definition, Stage *stage, json_t *json, Error *err) {
    json_auto_t *rest = json_copy(json);
    Step *step = APPEND(stage->steps, stage->n_steps);
    *step = (Step){
        .json = json, .number = ++definition->n_steps, .files.from = -1, .owner = "", .mode = -1, .cwd = ""};
    while (step->kind < COUNT(kinds) && !streq(kinds[step->kind].name, json_text(json, "kind")))
        step->kind++;
    if (step->kind == COUNT(kinds))
        return fail(err, -EINVAL, "a step's \"kind\" must be layers, copy or run");
    return parse_files(definition, rest, &step->files, err)
               ?: kinds[step->kind].parse(definition, rest, step, err);
}

/* Consumes `value`. */
static Sha256 key_of(const char *before, json_t *value) {
    _free_ char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(value);
    return sha256_concat(str_from(before), str_from(text));
}

static void make_files_key(const char *origin, StepFiles *files) {
    files->key = key_of(origin, json_pack("[O?, O?, b, O?]", files->sources, files->excluded,
                                          files->keeps_parents, files->download));
}

void download_make_key(StepFiles *files) {
    make_files_key(files->is_pinned ? "" : files->printed.hex, files);
}

/* A copy of `json` in which the number of a stage is replaced by the key of what is taken from it. */
static json_t *with_files_key(const BuildDefinition *definition, json_t *json, StepFiles *files) {
    json_t *copy = json_copy(json);
    if (files->from < 0)
        return copy;
    const Stage *source = &definition->stages[files->from];
    files->download ? download_make_key(files)
                    : make_files_key(stage_key(source, source->n_steps).hex, files);
    json_object_set_new(copy, "from", json_string(files->key.hex));
    return copy;
}

/* The key leaves out the step's text and the numbers of stages, so that moving a line rebuilds nothing. */
static void make_step_key(const BuildDefinition *definition, const Stage *stage, Sha256 before, Step *step) {
    json_t *hashed = with_files_key(definition, step->json, &step->files), *mounts = json_array();
    FOR_EACH_OF(mount, step->mounts, step->n_mounts) {
        json_array_append_new(mounts, with_files_key(definition, mount->json, &mount->files));
        mount->key = key_of("cache", json_pack("[s?, I, I, I, O?, s]", mount->id, mount->uid, mount->gid,
                                               mount->mode, mount->files.uploads, mount->files.key.hex));
    }
    json_object_del(hashed, "text");
    json_object_del(hashed, "uncached_env");
    json_object_set_new(hashed, "mounts", mounts);
    step->key = key_of(before.hex, json_pack("[o, b]", hashed, stage->holds_files_only));
}

void build_definition_make_keys(BuildDefinition *definition) {
    FOR_EACH_OF(stage, definition->stages, definition->n_stages) {
        const Stage *parent = stage->parent < 0 ? NULL : &definition->stages[stage->parent];
        if (parent)
            stage->first_key = stage_key(parent, parent->n_steps);
        for (size_t i = 0; i < stage->n_steps; i++)
            make_step_key(definition, stage, stage_key(stage, i), &stage->steps[i]);
    }
}

/* A child's builder adds what its parent lacks, but the last stage may be no more than its parent. */
static void mark_stages_of_files(BuildDefinition *definition) {
    FOR_EACH_OF(stage, definition->stages, definition->n_stages) {
        stage->holds_files_only = true;
        FOR_EACH_OF(step, stage->steps, stage->n_steps)
            stage->holds_files_only &= step->kind != STEP_RUN;
    }
    for (int index = (int)definition->n_stages - 1; index >= 0; index = definition->stages[index].parent)
        definition->stages[index].holds_files_only = false;
}

static int open_template(const char *tenant, const char *name, Stage *stage, Error *err) {
    TRY(template_open(tenant, name, &stage->template, err));
    if (template_is_saved(&stage->template))
        return fail(err, -EINVAL,
                    "the template \"%s\" was saved from a sandbox, and has no image of its own to build on",
                    name);
    stage->disk = MAX(stage->disk, template_image_size(&stage->template) + MIB - 1) / MIB * MIB;
    return 0;
}

static int add_stage(BuildDefinition *definition, json_t *json, const char *tenant, Str salt, Error *err) {
    Stage *stage = APPEND(definition->stages, definition->n_stages);
    *stage = (Stage){TEMPLATE_CLOSED, -1, .disk = definition->size.disk, .no_cache_from = -1};
    const char *template = NULL;
    json_t *steps;
    TRY(json_extract(json, err, "{s?s, s?i, s?i, so !}", "template", &template, "parent", &stage->parent,
                     "no_cache_from", &stage->no_cache_from, "steps", &steps));
    TRY(check_earlier(definition, stage->parent, err));
    if (!json_is_array(steps) || json_array_size(steps) > MAX_STEPS || (template && stage->parent >= 0))
        return fail(err, -EINVAL, "a stage needs a list of up to %d steps, and either a template or a parent",
                    MAX_STEPS);
    if (!template && stage->parent < 0 && json_array_size(steps) == 0)
        return fail(err, -EINVAL, "a stage is empty; give it an image, a template or something to copy");
    TRY(template ? open_template(tenant, template, stage, err) : 0);

    _free_ char *origin = xasprintf(CACHE_REVISION " %" PRIu64 " %s", stage->disk,
                                    template ? template_digest(&stage->template) : "empty");
    stage->first_key = sha256_concat(salt, str_from(origin));
    if (stage->parent >= 0)
        stage->disk = definition->stages[stage->parent].disk;
    for (size_t i = 0; i < json_array_size(steps); i++)
        TRY(add_step(definition, stage, json_array_get(steps, i), err));
    return 0;
}

static int parse_settings(json_t *request, BuildDefinition *definition, Error *err) {
    static const char *const as_given[] = {"user", "workdir", "start", "ready", "onbuild"};
    usec_t ready_timeout = DEFAULT_READY_TIMEOUT;
    definition->settings =
        json_pack("{si, ss, s{}, sI, sI, sI}", "version", TEMPLATE_VERSION, "user", "root", "env", "cpus",
                  (json_int_t)definition->size.cpus, "memory", (json_int_t)definition->size.memory, "disk",
                  (json_int_t)definition->size.disk);
    TRY(env_merge(json_object_get(definition->settings, "env"), json_object_get(request, "env"), err));
    TRY(check_list(json_object_get(request, "start"), "start", err));
    TRY(check_list(json_object_get(request, "ready"), "ready", err));
    TRY(check_list(json_object_get(request, "onbuild"), "onbuild", err));
    TRY(duration_from_request(request, "ready_timeout", DAY, &ready_timeout, err));
    FOR_EACH(key, as_given)
        json_object_set(definition->settings, *key, json_object_get(request, *key));
    if (json_object_get(request, "ready"))
        json_object_set_new(definition->settings, "ready_timeout", json_real((double)ready_timeout / SEC));
    if (json_dumpb(definition->settings, NULL, 0, JSON_COMPACT) > MAX_SETTINGS)
        return fail(err, -E2BIG, "the template's variables and commands take more than 1 MiB; give fewer");
    return 0;
}

int build_definition_parse(json_t *request, const char *tenant, Str salt, BuildDefinition *definition,
                           Error *err) {
    json_t *stages, *any;
    const char *text;
    int no_cache = false;
    TRY(json_extract(request, err, "{so, s?b, s?s, s?s, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?o !}",
                     "stages", &stages, "no_cache", &no_cache, "user", &text, "workdir", &text, "env", &any,
                     "start", &any, "ready", &any, "ready_timeout", &any, "timeout", &any, "policy", &any,
                     "cpus", &any, "memory", &any, "disk", &any, "onbuild", &any));
    *definition = (BuildDefinition){.size = template_size(&TEMPLATE_CLOSED),
                                    .step_timeout = DEFAULT_STEP_TIMEOUT,
                                    .ignores_cache = no_cache};
    TRY(size_from_request(request, &definition->size, err));
    TRY(duration_from_request(request, "timeout", 7 * DAY, &definition->step_timeout, err));
    TRY(parse_settings(request, definition, err));
    if (json_array_size(stages) < 1 || json_array_size(stages) > MAX_STAGES)
        return fail(err, -EINVAL, "a build needs 1 to %d stages", MAX_STAGES);
    for (size_t i = 0; i < json_array_size(stages); i++)
        TRY(add_stage(definition, json_array_get(stages, i), tenant, salt, err));
    mark_stages_of_files(definition);
    build_definition_make_keys(definition);
    return 0;
}

void build_definition_free(BuildDefinition *definition) {
    FOR_EACH_OF(stage, definition->stages, definition->n_stages) {
        template_close(&stage->template);
        FOR_EACH_OF(step, stage->steps, stage->n_steps)
            free(step->mounts);
        free(stage->steps);
    }
    free(definition->stages);
    json_decref(definition->settings);
}
