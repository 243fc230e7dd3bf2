#include "api/e2b/build_job.h"

#include "api/e2b/build_steps.h"
#include "api/e2b/conventions.h"
#include "base/alloc.h"
#include "config/host_groups.h"
#include "crypto/token.h"
#include "image/stock.h"
#include "service/templates.h"
#include "template/build/output.h"

#define WAITING_TIME (6 * HOUR)

enum {
    MAX_JOBS = 64, /* for each tenant, as is the next */
    MAX_BUILDING = 16,
    MAX_LOG = 4 * MIB,
    ENTRY_SIZE = 400, /* the memory that a log entry takes, apart from its text */
};

static LIST_HEAD(, BuildJob) jobs; /* newest first */

static void job_free(BuildJob *job) {
    LIST_REMOVE(job, link);
    caller_free(&job->creator);
    json_decref(job->tags);
    json_decref(job->sizes);
    json_decref(job->log);
    buf_free(&job->line);
    free(job);
}

/* At the tenant's limit, frees the oldest job that has ended, or else the oldest that was never started. */
static void make_room(const char *tenant) {
    size_t count = 0;
    BuildJob *job, *ended = NULL, *waiting = NULL;
    LIST_FOREACH(job, &jobs, link) {
        if (!streq(job->creator.tenant, tenant))
            continue;
        count++;
        if (job->state > JOB_BUILDING || (job->state == JOB_WAITING && job->expires < clock_now()))
            ended = job;
        else if (job->state == JOB_WAITING)
            waiting = job;
    }
    if (count >= MAX_JOBS && (job = ended ?: waiting))
        job_free(job);
}

BuildJob *job_new(const Caller *caller, const char *name, json_t *tags, json_t *sizes) {
    make_room(caller->tenant);
    BuildJob *job = NEW(BuildJob);
    *job = (BuildJob){
        .id = uuid_from_hex(random_hex(16).text),
        .secret = token_secret_new(),
        .creator = caller_copy(caller),
        .tags = json_incref(tags),
        .sizes = json_incref(sizes),
        .expires = after(WAITING_TIME),
        .log = json_array(),
        .step = "base",
    };
    STR_COPY(job->name, str_from(name));
    LIST_INSERT_HEAD(&jobs, job, link);
    return job;
}

BuildJob *job_find(const char *tenant, const char *name, const char *id) {
    BuildJob *job;
    LIST_FOREACH(job, &jobs, link)
        if ((!tenant || streq(job->creator.tenant, tenant)) && streq(job->name, name) &&
            (id ? streq(job->id.text, id) : job->state == JOB_WAITING))
            return job;
    return NULL;
}

static void log_entry(BuildJob *job, const char *level, const char *format, ...) _printf_(3, 4);

static void log_entry(BuildJob *job, const char *level, const char *format, ...) {
    _buf_ Buf text = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    job->log_size += ENTRY_SIZE + buf_len(&text);
    json_array_append_new(job->log, json_pack("{ss, ss, so}", "timestamp", timestamp_now().text, "level",
                                              level, "message", json_sanitized(buf_str(&text))));
}

static void log_output(void *context, const char *line) {
    BuildJob *job = context;
    if (job->log_size >= MAX_LOG)
        return;
    log_entry(job, "info", "%s", line);
    if (job->log_size >= MAX_LOG)
        log_entry(job, "warn", "The log is full, so further output is left out");
}

static int log_event(void *context, json_t *given) {
    BuildJob *job = context;
    json_auto_t *event = given;
    const char *kind = json_text(event, "event"), *text = json_text(event, "text");
    base64_decode(&job->line, str_from(json_text(event, "data")));
    output_take_lines(&job->line, !streq(kind, "output"), log_output, job);
    if (streq(kind, "sandbox"))
        log_entry(job, "debug", "The steps run in the sandbox %s", json_text(event, "sandbox"));
    if (streq(kind, "step")) {
        STR_COPY(job->step, step_label(text));
        log_entry(job, "info", "%s%s", text,
                  json_is_true(json_object_get(event, "cached")) ? " (cached)" : "");
    }
    if (streq(kind, "boot")) {
        STR_COPY(job->step, STR("finalize"));
        log_entry(job, "info", "Taking the template's snapshot");
    }
    return 0;
}

/* As at E2B, a build may reach the whole internet. It may also reach the host's package mirrors. */
static int begin_build(const BuildJob *job, TemplateBuild **ret, Error *err) {
    json_auto_t *groups = groups_load(service_config(job->creator.service)), *warnings = json_array();
    json_auto_t *policy = json_pack("{s[s, s*]}", "allow", "*:*",
                                    json_object_get(groups, PACKAGES_GROUP) ? "group:" PACKAGES_GROUP : NULL);
    return service_begin_build(&job->creator, policy, warnings, ret, err);
}

static int open_image(const BuildJob *job, TemplateBuild *build, RegistryImage *ret, Error *err) {
    const json_t *account = json_object_get(job->body, "fromImageRegistry");
    if (account && !streq(json_text(account, "type"), "registry"))
        return fail(err, -EOPNOTSUPP,
                    "Airlock does not sign in to a registry with a cloud's keys; give the image a user and a "
                    "password, as for `docker login`");
    _wiped_ char *credentials =
        xasprintf("%s:%s", json_text(account, "username"), json_text(account, "password"));
    return build_open_image(build, json_text(job->body, "fromImage"), account ? credentials : "", ret, err);
}

/* The template to start from, or NULL for an image. The template `base` replaces E2B's default image. */
static char *origin_template(const json_t *body) {
    const char *image = json_text(body, "fromImage"), *template = json_text(body, "fromTemplate");
    if (*template)
        return e2b_template_name(template);
    return !*image || streq(image, "e2bdev/base") || streq(image, "e2bdev/base:latest")
               ? xstrdup(BASE_TEMPLATE)
               : NULL;
}

/* If the build starts from an image, that is left open in `image`. */
static int make_definition(const BuildJob *job, TemplateBuild *build, RegistryImage *image,
                           json_t *definition, Error *err) {
    _free_ char *name = origin_template(job->body);
    _template_info_ TemplateInfo template = {};
    TRY(name ? service_get_template(&job->creator, name, &template, err)
             : open_image(job, build, image, err));

    VmSize size = template.size;
    TRY(name ? 0 : service_check_size(NULL, &size, err));
    json_int_t disk = json_integer_value(json_object_get(job->sizes, "disk"));
    json_object_update_new(
        definition, json_pack("{sI, sI}", "cpus", (json_int_t)size.cpus, "memory", (json_int_t)size.memory));
    json_object_update(definition, job->sizes);
    json_object_set_new(definition, "disk", json_integer(MAX(disk, (json_int_t)size.disk)));
    const BuildOrigin origin = {name ?: json_text(job->body, "fromImage"), image->layers, image->env,
                                template.settings};
    return steps_to_definition(job->body, &origin, definition, err);
}

static int pull_missing(BuildJob *job, TemplateBuild *build, const RegistryImage *image, uint64_t disk,
                        const json_t *missing, Error *err) {
    _strv_ Strv keys = {};
    size_t count = json_array_size(image->layers);
    TRY(json_to_strv(missing, "uploads", SIZE_MAX, &keys, err));
    for (size_t i = 0; i < count; i++) {
        const char *key = json_string_value(json_array_get(image->layers, i));
        if (!strv_contains(&keys, key) || TRY(service_has_upload(&job->creator, key, err)))
            continue;
        log_entry(job, "info", "Pulling layer %zu of %zu", i + 1, count);
        TRY(build_pull_layer(build, i, disk, err));
    }
    return 0;
}

static char *tagged_name(const BuildJob *job, size_t index) {
    return xasprintf("%s:%s", job->name, json_string_value(json_array_get(job->tags, index)));
}

static int build_template(BuildJob *job, Error *err) {
    json_auto_t *definition = json_object(), *missing = json_array();
    _build_ TemplateBuild *build = NULL;
    _free_ char *name = tagged_name(job, 0);
    RegistryImage image = {};
    TRY(begin_build(job, &build, err));
    TRY(make_definition(job, build, &image, definition, err));

    /* The first run says which layers are missing, so one whose step is cached is never pulled. */
    if (!TRY(build_run(build, name, definition, log_event, job, missing, err))) {
        uint64_t disk = (uint64_t)json_integer_value(json_object_get(definition, "disk"));
        TRY(pull_missing(job, build, &image, disk, missing, err));
        build_close_image(build);
        json_array_clear(missing);
        if (!TRY(build_run(build, name, definition, log_event, job, missing, err)))
            return fail(err, -EINVAL,
                        "the files of a COPY were not uploaded, or have left the cache; build again");
    }
    for (size_t i = 1; i < json_array_size(job->tags); i++) {
        _free_ char *further = tagged_name(job, i);
        TRY(service_tag_template(&job->creator, name, further, err));
    }
    return 0;
}

static void run_job(void *argument) {
    BuildJob *job = argument;
    int r = build_template(job, &job->failure);
    output_take_lines(&job->line, true, log_output, job);
    json_decref(TAKE(job->body)); /* it may hold a password */
    job->state = r < 0 ? JOB_ERROR : JOB_READY;
    if (r >= 0)
        return;
    if (!job->failure.message[0])
        error_format_errno(&job->failure, r, "the build failed");
    if (step_label(job->failure.message).len)
        STR_COPY(job->step, step_label(job->failure.message));
    log_entry(job, "error", "%s", job->failure.message);
}

int job_start(BuildJob *job, json_t *body, FiberGroup *tasks, Error *err) {
    size_t count = 0;
    const BuildJob *other;
    LIST_FOREACH(other, &jobs, link)
        count += other->state == JOB_BUILDING && streq(other->creator.tenant, job->creator.tenant);
    if (job->state != JOB_WAITING || job->expires < clock_now())
        return fail(err, -EEXIST,
                    "this build has been started already, or has waited too long; ask for another");
    if (count >= MAX_BUILDING)
        return fail(err, ERR_QUOTA_EXCEEDED, "the tenant has %d builds under way; wait for one to end",
                    MAX_BUILDING);
    job->body = json_incref(body);
    job->state = JOB_BUILDING;
    fiber_spawn(tasks, run_job, job);
    return 0;
}
