#include "template/build/definition.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "sandbox/spec.h"
#include "store/build_cache.h"

/* Raise this whenever the same steps would make a different image. */
#define CACHE_REVISION "1"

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

static int parse_layers(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    return json_extract(json, err, "{ss, ss, so !}", "kind", &(char *){NULL}, "text", &step->text, "uploads",
                        &step->uploads);
}

static int parse_copy(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    TRY(json_extract(json, err, "{ss, ss, ss, s?o, s?i, s?o, s?s, s?i, s?s !}", "kind", &(char *){NULL},
                     "text", &step->text, "to", &step->to, "uploads", &step->uploads, "from", &step->from,
                     "sources", &step->sources, "owner", &step->owner, "mode", &step->mode, "within",
                     &step->within));
    if (step->to[0] != '/' || json_array_size(step->uploads) + (step->from >= 0) > 1 || step->mode > 07777)
        return fail(
            err, -EINVAL,
            "a copy needs an absolute \"to\", at most one upload or a \"from\", and a mode of 12 bits");
    return check_earlier(definition, step->from, err) ?: check_list(step->sources, "sources", err);
}

static int parse_run(const BuildDefinition *definition, json_t *json, Step *step, Error *err) {
    json_auto_t *merged = json_object();
    TRY(json_extract(json, err, "{ss, ss, so, s?o, s?s, s?s !}", "kind", &(char *){NULL}, "text", &step->text,
                     "argv", &step->argv, "env", &step->env, "user", &step->user, "cwd", &step->cwd));
    return check_list(step->argv, "argv", err) ?: env_merge(merged, step->env, err);
}

static const struct {
    const char *name;
    int (*parse)(const BuildDefinition *definition, json_t *json, Step *step, Error *err);
} kinds[] = {[STEP_LAYERS] = {"layers", parse_layers},
             [STEP_COPY] = {"copy", parse_copy},
             [STEP_RUN] = {"run", parse_run}};

/* The key leaves out the step's text and the numbers of stages, so that moving a line rebuilds nothing. */
static Sha256 key_after(const BuildDefinition *definition, Sha256 before, json_t *json, const Step *step) {
    json_auto_t *hashed = json_copy(json);
    json_object_del(hashed, "text");
    if (step->from >= 0) {
        const Stage *source = &definition->stages[step->from];
        json_object_set_new(hashed, "from", json_string(stage_key(source, source->n_steps).hex));
    }
    _free_ char *text = json_dumps(hashed, JSON_COMPACT | JSON_SORT_KEYS);
    return sha256_concat(str_from(before.hex), str_from(text));
}

static int add_step(const BuildDefinition *definition, Stage *stage, json_t *json, Error *err) {
    Step step = {.from = -1, .owner = "", .mode = -1, .cwd = ""};
    while (step.kind < COUNT(kinds) && !streq(kinds[step.kind].name, json_text(json, "kind")))
        step.kind++;
    if (step.kind == COUNT(kinds))
        return fail(err, -EINVAL, "a step's \"kind\" must be layers, copy or run");
    TRY(kinds[step.kind].parse(definition, json, &step, err));
    TRY(check_list(step.uploads, "uploads", err));
    for (size_t i = 0; i < json_array_size(step.uploads); i++)
        TRY(cache_key_check(json_string_value(json_array_get(step.uploads, i)), err));
    step.key = key_after(definition, stage_key(stage, stage->n_steps), json, &step);
    *APPEND(stage->steps, stage->n_steps) = step;
    return 0;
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
    if (stage->parent >= 0) {
        const Stage *parent = &definition->stages[stage->parent];
        stage->first_key = stage_key(parent, parent->n_steps);
        stage->disk = parent->disk;
    }
    for (size_t i = 0; i < json_array_size(steps); i++)
        TRY(add_step(definition, stage, json_array_get(steps, i), err));
    return 0;
}

static int parse_settings(json_t *request, BuildDefinition *definition, Error *err) {
    static const char *const as_given[] = {"user", "workdir", "start", "ready"};
    usec_t ready_timeout = DEFAULT_READY_TIMEOUT;
    definition->settings =
        json_pack("{si, ss, s{}, sI, sI, sI}", "version", TEMPLATE_VERSION, "user", "root", "env", "cpus",
                  (json_int_t)definition->size.cpus, "memory", (json_int_t)definition->size.memory, "disk",
                  (json_int_t)definition->size.disk);
    TRY(env_merge(json_object_get(definition->settings, "env"), json_object_get(request, "env"), err));
    TRY(check_list(json_object_get(request, "start"), "start", err));
    TRY(check_list(json_object_get(request, "ready"), "ready", err));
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
    TRY(json_extract(request, err, "{so, s?b, s?s, s?s, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?o !}",
                     "stages", &stages, "no_cache", &no_cache, "user", &text, "workdir", &text, "env", &any,
                     "start", &any, "ready", &any, "ready_timeout", &any, "timeout", &any, "policy", &any,
                     "cpus", &any, "memory", &any, "disk", &any));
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
    return 0;
}

void build_definition_free(BuildDefinition *definition) {
    FOR_EACH_OF(stage, definition->stages, definition->n_stages) {
        template_close(&stage->template);
        free(stage->steps);
    }
    free(definition->stages);
    json_decref(definition->settings);
}
