/* The routes of a build. Uploads pass through unread, and are unpacked in the build's guest. */
#include <openssl/crypto.h>

#include "api/e2b/build_job.h"
#include "api/e2b/build_steps.h"
#include "api/e2b/e2b.h"
#include "api/e2b/templates.h"
#include "api/uploads.h"
#include "base/alloc.h"
#include "http/url.h"
#include "store/api_keys.h"
#include "store/build_cache.h"
#include "template/catalogue.h"

enum {
    MAX_ENTRIES = 1000 /* in one answer */
};

/* A sandbox has its whole disk free, less what the filesystem keeps. */
static int take_sizes(json_t *body, json_t *sizes, Error *err) {
    int cpus = 0, memory = 0, free_disk = 0;
    TRY(json_extract(body, err, "{s?i, s?i, s?i}", "cpuCount", &cpus, "memoryMB", &memory, "minFreeDiskMb",
                     &free_disk));
    if (cpus)
        json_object_set_new(sizes, "cpus", json_integer(cpus));
    if (memory)
        json_object_set_new(sizes, "memory", json_integer(memory * (json_int_t)MIB));
    VmSize size = template_size(&TEMPLATE_CLOSED);
    json_int_t disk = ((json_int_t)free_disk + free_disk / 8) * (json_int_t)MIB;
    if (disk > (json_int_t)size.disk)
        json_object_set_new(sizes, "disk", json_integer(disk));
    return size_from_request(sizes, &size, err);
}

int e2b_announce_build(Request *request, Error *err) {
    json_t *body = request->json;
    json_auto_t *tags = json_array(), *sizes = json_object();
    TemplateName label;
    TRY(e2b_check_fields(
        body, E2B_FIELDS("name", "alias", "tags", "teamID", "cpuCount", "memoryMB", "minFreeDiskMb"), err));
    const char *theirs = json_text(body, json_object_get(body, "name") ? "name" : "alias");
    _free_ char *name = e2b_template_name(theirs);
    TRY(catalogue_check(request->caller.tenant, name, &label, err));
    if (strchr(theirs, ':') || json_array_size(json_object_get(body, "tags")) == 0)
        json_array_append_new(tags, json_string(label.tag));
    TRY(e2b_take_tags(request, label.name, tags, err));
    TRY(take_sizes(body, sizes, err));

    const BuildJob *job = job_new(request->client->server, &request->caller, label.name, tags, sizes);
    return respond(request, 202,
                   json_pack("{ss, ss, sb, s[s], s[s], so}", "templateID", job->name, "buildID", job->id.text,
                             "public", false, "names", job->name, "aliases", job->name, "tags",
                             e2b_describe_tags(tags)));
}

/* With no `id`, the latest that is waiting. */
static int find_job(const Request *request, const char *id, BuildJob **ret, Error *err) {
    *ret = job_find(request->caller.tenant, request->parameters.items[0], id);
    return *ret ? 0
                : fail(err, -ENOENT,
                       "the server knows of no such build, as it forgets old ones, and all when it restarts; "
                       "build again");
}

static int find_entry(const BuildJob *job, const char *hash, Folder *ret, Error *err) {
    _free_ char *key = xasprintf(E2B_UPLOAD_PREFIX "%s", hash);
    TRY(cache_key_check(key, err));
    *ret = cache_entry(job->tenant, key);
    return 0;
}

/* Clients upload with no key, so the link itself is good for those files of that build. */
static Sha256 permit_for(const BuildJob *job, const char *hash) {
    return sha256_concat(str_from(sha256(str_from(hash)).hex), str_from(job->secret.text));
}

int e2b_offer_upload(Request *request, Error *err) {
    const char *hash = request->parameters.items[1];
    BuildJob *job;
    Folder entry;
    TRY(find_job(request, NULL, &job, err));
    TRY(find_entry(job, hash, &entry, err));
    bool has_tls = request->client->conn.tls ||
                   str_equal(http_field(&request->head, STR("X-Forwarded-Proto")), STR("https"));
    _free_ char *url = xasprintf("http%s://%.*s/templates/%s/files/%s?build=%s&permit=%s", has_tls ? "s" : "",
                                 STR_ARG(http_field(&request->head, STR("Host"))), job->name, hash,
                                 job->id.text, permit_for(job, hash).hex);
    return respond(request, 201,
                   json_pack("{sb, so}", "present", cache_has(&entry), "url", json_sanitized(str_from(url))));
}

static bool is_permitted(const Request *request, const BuildJob *job) {
    _buf_ Buf given = {};
    url_query_get(request->head.target, STR("permit"), &given);
    Sha256 permit = permit_for(job, request->parameters.items[1]);
    return buf_len(&given) == strlen(permit.hex) &&
           CRYPTO_memcmp(buf_str(&given).ptr, permit.hex, buf_len(&given)) == 0 && clock_now() < job->expires;
}

static int refuse_link(Error *err) {
    return fail(err, -EACCES, "this upload link is not valid, or no longer; build again");
}

int e2b_take_upload(Request *request, Error *err) {
    _buf_ Buf id = {};
    Folder entry;
    url_query_get(request->head.target, STR("build"), &id);
    const BuildJob *job = job_find(NULL, request->parameters.items[0], buf_cstr(&id));
    if (!job || !is_permitted(request, job))
        return refuse_link(err);

    /* The job may be gone once the database has answered. */
    _free_ char *tenant = xstrdup(job->tenant), *key = xstrdup(job->key);
    TRY(find_entry(job, request->parameters.items[1], &entry, err));
    if (*key && !store_has_key(request->node->database, key))
        return refuse_link(err);
    TRY(request_count_connection(request, tenant, key, err));
    return request_upload(request, tenant, &entry, err);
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
    TRY(find_job(request, request->parameters.items[1], &job, err));
    TRY(job_start(job, request->json, err));
    return respond(request, 202, NULL);
}

int e2b_get_build_status(Request *request, Error *err) {
    static const char *const states[] = {"waiting", "building", "ready", "error"};
    BuildJob *job;
    uint64_t offset = 0;
    TRY(query_number(request, "logsOffset", &offset, err));
    TRY(find_job(request, request->parameters.items[1], &job, err));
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
