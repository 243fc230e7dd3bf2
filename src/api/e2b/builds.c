#include "api/e2b/builds.h"

#include "api/e2b/build_job.h"
#include "api/e2b/build_steps.h"
#include "api/e2b/conventions.h"
#include "api/e2b/templates.h"
#include "api/forward.h"
#include "base/alloc.h"
#include "crypto/token.h"
#include "http/url.h"
#include "service/fleet.h"
#include "service/templates.h"

#define PIN_TIME (2 * DAY)

enum {
    MAX_ENTRIES = 1000 /* of the log, in one response */
};

/* A sandbox's disk starts empty, so "minFreeDiskMb" is its size, plus an eighth for the filesystem's own use.
 */
static int parse_sizes(json_t *body, json_t *sizes, Error *err) {
    int cpus = 0, memory = 0, free_disk = 0;
    TRY(json_extract(body, err, "{s?i, s?i, s?i}", "cpuCount", &cpus, "memoryMB", &memory, "minFreeDiskMb",
                     &free_disk));
    if (cpus)
        json_object_set_new(sizes, "cpus", json_integer(cpus));
    if (memory)
        json_object_set_new(sizes, "memory", json_integer(memory * (json_int_t)MIB));
    VmSize size;
    TRY(service_check_size(NULL, &size, err));
    json_int_t disk = ((json_int_t)free_disk + free_disk / 8) * (json_int_t)MIB;
    if (disk > (json_int_t)size.disk)
        json_object_set_new(sizes, "disk", json_integer(disk));
    return service_check_size(sizes, &size, err);
}

/* With no `id`, for the tenant's latest build of that name. */
static char *pin_of(const char *tenant, const char *name, const char *id) {
    return id ? xasprintf("e2b-build/%s", sha256(str_from(id)).hex)
              : xasprintf("e2b-build/%s/%s", tenant, sha256(str_from(name)).hex);
}

int e2b_create_build(Request *request, Error *err) {
    json_t *body = request->json;
    json_auto_t *tags = json_array(), *sizes = json_object();
    TemplateName label;
    TRY(e2b_check_fields(
        body, E2B_FIELDS("name", "alias", "tags", "teamID", "cpuCount", "memoryMB", "minFreeDiskMb"), err));
    const char *theirs = json_text(body, json_object_get(body, "name") ? "name" : "alias");
    _free_ char *name = e2b_template_name(theirs);
    TRY(service_check_template_name(&request->caller, name, &label, err));
    if (strchr(theirs, ':') || json_array_size(json_object_get(body, "tags")) == 0)
        json_array_append_new(tags, json_string(label.tag));
    TRY(e2b_parse_tags(request, label.name, tags, err));
    TRY(parse_sizes(body, sizes, err));

    const BuildJob *job = job_new(&request->caller, label.name, tags, sizes);
    json_auto_t *answer =
        json_pack("{ss, ss, sb, s[s], s[s], so}", "templateID", job->name, "buildID", job->id.text, "public",
                  false, "names", job->name, "aliases", job->name, "tags", e2b_describe_tags(tags));
    _free_ char *by_id = pin_of(NULL, NULL, job->id.text),
                *by_name = pin_of(request->caller.tenant, job->name, NULL);
    TRY(service_pin(request->service, by_id, PIN_TIME, err)
            ?: service_pin(request->service, by_name, PIN_TIME, err));
    return respond(request, 202, TAKE(answer));
}

/* With no `id`, the latest that is waiting. Returns 0 if another control server has it, and has answered. */
static int find_job(Request *request, const char *id, BuildJob **ret, Error *err) {
    _free_ char *pin = pin_of(request->caller.tenant, request_id(request), id);
    if ((*ret = job_find(request->caller.tenant, request_id(request), id)))
        return 1;
    return TRY(request_forward(request, pin, err))
               ? 0
               : fail(err, -ENOENT,
                      "the server knows of no such build, as it forgets old ones, and all when it restarts; "
                      "build again");
}

static char *cache_key(const char *hash) {
    return xasprintf(E2B_UPLOAD_PREFIX "%s", hash);
}

/* Clients upload without an API key, so the link is signed, for this one hash in this one build. */
int e2b_get_upload_link(Request *request, Error *err) {
    const char *hash = request->parameters.items[1];
    _free_ char *key = cache_key(hash);
    BuildJob *job;
    if (!TRY(find_job(request, NULL, &job, err)))
        return 0;
    bool has_tls = client_has_tls(request->client) ||
                   str_equal(http_field(&request->head, STR("X-Forwarded-Proto")), STR("https"));
    _free_ char *url = xasprintf("http%s://%.*s/templates/%s/files/%s?build=%s&permit=%s", has_tls ? "s" : "",
                                 STR_ARG(http_field(&request->head, STR("Host"))), job->name, hash,
                                 job->id.text, token_sign(job->secret.text, str_from(hash)).hex);
    bool is_present = TRY(service_has_upload(&request->caller, key, err));
    return respond(request, 201,
                   json_pack("{sb, so}", "present", is_present, "url", json_sanitized(str_from(url))));
}

static int refuse_link(Error *err) {
    return fail(err, -EACCES, "this upload link is not valid, or no longer; build again");
}

int e2b_upload(Request *request, Error *err) {
    const char *hash = request->parameters.items[1];
    _free_ char *key = cache_key(hash);
    _buf_ Buf id = {}, permit = {};
    url_query_get(request->head.target, STR("build"), &id);
    url_query_get(request->head.target, STR("permit"), &permit);
    const BuildJob *job = job_find(NULL, request_id(request), buf_cstr(&id));
    _free_ char *pin = pin_of(NULL, NULL, buf_cstr(&id));
    if (!job && TRY(request_forward(request, pin, err)))
        return 0;
    if (!job || !token_verify(job->secret.text, str_from(hash), buf_str(&permit)) ||
        clock_now() >= job->expires)
        return refuse_link(err);

    /* A copy, because the job may be freed while we yield. */
    _caller_ Caller creator = caller_copy(&job->creator);
    if (!caller_is_still_valid(&creator))
        return refuse_link(err);
    TRY(request_count_connection(request, creator.tenant, caller_key_id(&creator), err));
    return request_upload_to_cache(request, &creator, key, err);
}

int e2b_start_build(Request *request, Error *err) {
    BuildJob *job;
    const char *text;
    TRY(e2b_check_fields(request->json,
                         E2B_FIELDS("fromImage", "fromTemplate", "fromImageRegistry", "steps", "force",
                                    "startCmd", "readyCmd"),
                         err));
    TRY(json_extract(request->json, err, "{s?s, s?s, s?s, s?s, s?b}", "fromImage", &text, "fromTemplate",
                     &text, "startCmd", &text, "readyCmd", &text, "force", &(int){0}));
    if (!TRY(find_job(request, request->parameters.items[1], &job, err)))
        return 0;
    TRY(job_start(job, request->json, &request->client->server->tasks, err));
    return respond(request, 202, NULL);
}

int e2b_get_build_status(Request *request, Error *err) {
    static const char *const states[] = {"waiting", "building", "ready", "error"};
    BuildJob *job;
    uint64_t offset = 0;
    TRY(query_number(request, "logsOffset", &offset, err));
    if (!TRY(find_job(request, request->parameters.items[1], &job, err)))
        return 0;
    json_t *entries = json_array(), *reason = NULL;
    for (size_t i = offset; i < json_array_size(job->log) && i < offset + MAX_ENTRIES; i++)
        json_array_append(entries, json_array_get(job->log, i));
    if (job->state == JOB_ERROR)
        reason = json_pack("{so, ss}", "message", json_sanitized(str_from(job->failure.message)), "step",
                           job->step);
    return respond(request, 200,
                   json_pack("{ss, ss, ss, s[], so, so*}", "templateID", job->name, "buildID", job->id.text,
                             "status", states[job->state], "logs", "logEntries", entries, "reason", reason));
}
