#include "api/e2b/build_job.h"

#include <stdio.h>

#include "api/e2b/build_steps.h"
#include "api/e2b/e2b.h"
#include "base/alloc.h"
#include "config/groups.h"
#include "image/stock.h"
#include "node/admission.h"
#include "sandbox/terms.h"
#include "template/build/build.h"
#include "template/build/output.h"
#include "template/build/pull.h"
#include "template/catalogue.h"

#define WAITING_TIME (6 * HOUR)

enum {
    MAX_JOBS = 64, /* of one tenant, as is the next */
    MAX_BUILDING = 16,
    MAX_LOG = 4 * MIB,
    ENTRY_SIZE = 400, /* in memory, beside its text */
};

static LIST_HEAD(, BuildJob) jobs; /* newest first */

Uuid uuid_from_hex(const char *hex) {
    Uuid uuid;
    snprintf(uuid.text, sizeof(uuid.text), "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
             hex + 20);
    return uuid;
}

static void job_free(BuildJob *job) {
    LIST_REMOVE(job, link);
    json_decref(job->tags);
    json_decref(job->sizes);
    json_decref(job->log);
    buf_free(&job->line);
    free(job);
}

/* The oldest that has ended goes, or else the oldest that was never started. */
static void make_room(const char *tenant) {
    size_t count = 0;
    BuildJob *job, *ended = NULL, *waiting = NULL;
    LIST_FOREACH(job, &jobs, link) {
        if (!streq(job->tenant, tenant))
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

BuildJob *job_new(Server *server, const Caller *caller, const char *name, json_t *tags, json_t *sizes) {
    make_room(caller->tenant);
    BuildJob *job = NEW(BuildJob);
    *job = (BuildJob){uuid_from_hex(random_hex(16).text),
                      random_hex(24),
                      server,
                      .tags = json_incref(tags),
                      .sizes = json_incref(sizes),
                      .expires = after(WAITING_TIME),
                      .log = json_array(),
                      .step = "base"};
    STR_COPY(job->tenant, str_from(caller->tenant));
    STR_COPY(job->key, str_from(json_text(caller->key, "id")));
    STR_COPY(job->name, str_from(name));
    LIST_INSERT_HEAD(&jobs, job, link);
    return job;
}

BuildJob *job_find(const char *tenant, const char *name, const char *id) {
    BuildJob *job;
    LIST_FOREACH(job, &jobs, link)
        if ((!tenant || streq(job->tenant, tenant)) && streq(job->name, name) &&
            (id ? streq(job->id.text, id) : job->state == JOB_WAITING))
            return job;
    return NULL;
}

static void note(BuildJob *job, const char *level, const char *format, ...) _printf_(3, 4);

static void note(BuildJob *job, const char *level, const char *format, ...) {
    _buf_ Buf text = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    job->log_size += ENTRY_SIZE + buf_len(&text);
    json_array_append_new(job->log, json_pack("{ss, ss, so}", "timestamp", timestamp_now().text, "level",
                                              level, "message", json_sanitized(buf_str(&text))));
}

static void note_output(void *context, const char *line) {
    BuildJob *job = context;
    if (job->log_size >= MAX_LOG)
        return;
    note(job, "info", "%s", line);
    if (job->log_size >= MAX_LOG)
        note(job, "warn", "The log is full, so further output is left out");
}

static int take_event(void *context, json_t *given) {
    BuildJob *job = context;
    json_auto_t *event = given;
    const char *kind = json_text(event, "event"), *text = json_text(event, "text");
    base64_decode(&job->line, str_from(json_text(event, "data")));
    output_take_lines(&job->line, !streq(kind, "output"), note_output, job);
    if (streq(kind, "sandbox"))
        note(job, "debug", "The steps run in the sandbox %s", json_text(event, "sandbox"));
    if (streq(kind, "step")) {
        STR_COPY(job->step, step_label(text));
        note(job, "info", "%s%s", text, json_is_true(json_object_get(event, "cached")) ? " (cached)" : "");
    }
    if (streq(kind, "boot")) {
        STR_COPY(job->step, STR("finalize"));
        note(job, "info", "Taking the template's snapshot");
    }
    return 0;
}

/* What a sandbox from these clients gets, and the host's package sources. */
static int make_terms(const BuildJob *job, json_t **ret, Error *err) {
    const Node *node = transitional_node(job->server->service);
    json_auto_t *groups = groups_load(node->config), *warnings = json_array();
    json_auto_t *policy = json_pack("{s[s, s*]}", "allow", "*:*",
                                    json_object_get(groups, PACKAGES_GROUP) ? "group:" PACKAGES_GROUP : NULL);
    return terms_make(node, &(TermsRequest){job->tenant, policy, NULL, NULL, warnings}, ret, err);
}

static int open_image(const BuildJob *job, json_t *terms, Pull *pull, Error *err) {
    const json_t *account = json_object_get(job->order, "fromImageRegistry");
    if (account && !streq(json_text(account, "type"), "registry"))
        return fail(err, -EOPNOTSUPP,
                    "Airlock does not sign in to a registry with a cloud's keys; give the image a user and a "
                    "password, as for `docker login`");
    _wiped_ char *credentials =
        xasprintf("%s:%s", json_text(account, "username"), json_text(account, "password"));
    return pull_open(pull, transitional_node(job->server->service), terms, json_text(job->order, "fromImage"),
                     account ? credentials : "", err);
}

/* The clients' default image is what `base` stands for. NULL if the build begins with another. */
static char *origin_template(const json_t *order) {
    const char *image = json_text(order, "fromImage"), *template = json_text(order, "fromTemplate");
    if (*template)
        return e2b_template_name(template);
    return !*image || streq(image, "e2bdev/base") || streq(image, "e2bdev/base:latest")
               ? xstrdup(BASE_TEMPLATE)
               : NULL;
}

static int make_plan(const BuildJob *job, const BuildRequest *request, Pull *pull, Error *err) {
    _free_ char *name = origin_template(job->order);
    _template_ Template template = TEMPLATE_CLOSED;
    TRY(name ? template_open(job->tenant, name, &template, err) : open_image(job, request->terms, pull, err));

    VmSize size = template_size(&template);
    json_int_t disk = json_integer_value(json_object_get(job->sizes, "disk"));
    json_object_update_new(request->plan, json_pack("{sI, sI}", "cpus", (json_int_t)size.cpus, "memory",
                                                    (json_int_t)size.memory));
    json_object_update(request->plan, job->sizes);
    json_object_set_new(request->plan, "disk", json_integer(MAX(disk, (json_int_t)size.disk)));
    const BuildOrigin origin = {name ?: json_text(job->order, "fromImage"), pull->uploads, pull->env,
                                template.settings};
    return steps_to_plan(job->order, &origin, request->plan, err);
}

static int pull_missing(BuildJob *job, const BuildRequest *request, const Pull *pull, const json_t *missing,
                        Error *err) {
    _strv_ Strv keys = {};
    size_t count = json_array_size(pull->uploads);
    uint64_t disk = (uint64_t)json_integer_value(json_object_get(request->plan, "disk"));
    TRY(json_to_strv(missing, "uploads", SIZE_MAX, &keys, err));
    for (size_t i = 0; i < count; i++) {
        const char *key = json_string_value(json_array_get(pull->uploads, i));
        Folder entry = cache_entry(job->tenant, key);
        if (!strv_contains(&keys, key) || cache_has(&entry))
            continue;
        note(job, "info", "Pulling layer %zu of %zu", i + 1, count);
        TRY(admission_to_store(request->node, job->tenant, err));
        TRY(pull_layer(pull, i, job->tenant, disk, err));
    }
    return 0;
}

static char *tagged_name(const BuildJob *job, size_t index) {
    return xasprintf("%s:%s", job->name, json_string_value(json_array_get(job->tags, index)));
}

static int build(BuildJob *job, Error *err) {
    json_auto_t *terms = NULL, *plan = json_object(), *missing = json_array();
    _pull_ Pull pull = PULL_CLOSED;
    _free_ char *name = tagged_name(job, 0);
    TRY(make_terms(job, &terms, err));
    const BuildRequest request = {
        transitional_node(job->server->service), job->tenant, name, plan, terms, {take_event, job}, job->key};
    TRY(make_plan(job, &request, &pull, err));
    if (!TRY(template_build(&request, missing, err))) {
        TRY(pull_missing(job, &request, &pull, missing, err));
        pull_close(&pull);
        json_array_clear(missing);
        if (!TRY(template_build(&request, missing, err)))
            return fail(err, -EINVAL,
                        "the files of a COPY were not uploaded, or have left the cache; build again");
    }
    for (size_t i = 1; i < json_array_size(job->tags); i++) {
        _free_ char *further = tagged_name(job, i);
        TRY(catalogue_tag(job->tenant, name, further, err));
    }
    return 0;
}

static void run_job(void *argument) {
    BuildJob *job = argument;
    int r = build(job, &job->failure);
    output_take_lines(&job->line, true, note_output, job);
    json_decref(TAKE(job->order)); /* it may hold a password */
    job->state = r < 0 ? JOB_ERROR : JOB_READY;
    if (r >= 0)
        return;
    if (!job->failure.message[0])
        error_format_errno(&job->failure, r, "the build broke off");
    if (step_label(job->failure.message).len)
        STR_COPY(job->step, step_label(job->failure.message));
    note(job, "error", "%s", job->failure.message);
}

int job_start(BuildJob *job, json_t *order, Error *err) {
    size_t count = 0;
    const BuildJob *other;
    LIST_FOREACH(other, &jobs, link)
        count += other->state == JOB_BUILDING && streq(other->tenant, job->tenant);
    if (job->state != JOB_WAITING || job->expires < clock_now())
        return fail(err, -EEXIST,
                    "this build has been started already, or has waited too long; ask for another");
    if (count >= MAX_BUILDING)
        return fail(err, ERR_QUOTA_EXCEEDED, "the tenant has %d builds under way; wait for one to end",
                    MAX_BUILDING);
    job->order = json_incref(order);
    job->state = JOB_BUILDING;
    fiber_spawn(&job->server->tasks, run_job, job);
    return 0;
}
