/* Making, showing and removing sandboxes. */
#include <time.h>

#include "api/creation.h"
#include "api/e2b/e2b.h"
#include "api/e2b/network.h"
#include "api/e2b/tokens.h"
#include "base/alloc.h"
#include "http/url.h"

#define DEFAULT_TIMEOUT (5 * MINUTE)
#define FIRST_GENERATION_TIMEOUT (15 * SEC)

enum {
    MAX_METADATA = 64 * KIB
};

static json_t *describe_identity(const Request *request, const Sandbox *sandbox) {
    return json_pack("{ss, ss, ss, ss, ss, so, sI, sI}", "sandboxID", sandbox_id(sandbox), "templateID",
                     sandbox->spec.template, "alias", sandbox->spec.template, "clientID", "airlock",
                     "envdVersion", ENVD_VERSION, "domain", e2b_domain(request), "cpuCount",
                     (json_int_t)sandbox->spec.size.cpus, "memoryMB",
                     (json_int_t)(sandbox->spec.size.memory / MIB));
}

int e2b_describe_access(const Request *request, Sandbox *sandbox, json_t **ret, Error *err) {
    json_auto_t *description = describe_identity(request, sandbox);
    TRY(tokens_issue(&request->caller, sandbox, description, err));
    *ret = TAKE(description);
    return 0;
}

static json_t *metadata_of(const Sandbox *sandbox) {
    return e2b_setting(sandbox, "metadata") ?: sandbox->spec.labels;
}

static const char *state_of(const Sandbox *sandbox) {
    return e2b_is_paused(sandbox) ? "paused" : "running";
}

static json_t *describe(const Request *request, const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *description = describe_identity(request, sandbox);
    json_object_update_new(
        description,
        json_pack("{ss, ss, sI, ss, sn, sn, sO*, sO*, sO*, s[], s{ss, sb}}", "startedAt", spec->created,
                  "endAt", timestamp_of(spec->expires ?: clock_wall() + MAX_TTL).text, "diskSizeMB",
                  (json_int_t)(spec->size.disk / MIB), "state", state_of(sandbox), "pausedRetentionSeconds",
                  "expiresAt", "metadata", metadata_of(sandbox), "network", e2b_setting(sandbox, "network"),
                  "allowInternetAccess", e2b_setting(sandbox, "allowInternetAccess"), "volumeMounts",
                  "lifecycle", "onTimeout",
                  streq(json_text(spec->json, "on_timeout"), "suspend") ? "pause" : "kill", "autoResume",
                  !json_is_false(e2b_setting(sandbox, "autoResume"))));
    return description;
}

/* What is to be added to the spec. */
static int take_settings(json_t *body, json_t **ret, Error *err) {
    json_t *metadata = NULL;
    int pauses = false, keeps_memory = true, resumes = false;
    TRY(json_extract(body, err, "{s?o, s?b, s?b, s?{s?b}}", "metadata", &metadata, "autoPause", &pauses,
                     "autoPauseMemory", &keeps_memory, "autoResume", "enabled", &resumes));
    TRY(e2b_check_metadata(metadata, MAX_METADATA, err));
    if (resumes && !keeps_memory)
        return fail(err, -EINVAL,
                    "a sandbox that keeps no memory is not resumed by traffic; choose one of the two");
    *ret =
        json_pack("{ss, s{sO*, sO*, sb, sb, sb}}", "on_timeout", pauses ? "suspend" : "remove", "e2b",
                  "metadata", metadata, "allowInternetAccess", json_object_get(body, "allow_internet_access"),
                  "autoResume", resumes, "autoPauseMemory", keeps_memory, "boots", pauses && !keeps_memory);
    return 0;
}

/* As /v1 would have been asked. It is never idle, since it has a timeout. */
static int take_order(Request *request, Network *network, json_t **ret, Error *err) {
    const char *theirs;
    json_t *body = request->json;
    int memory = 0;
    TRY(json_extract(body, err, "{ss, s?i}", "templateID", &theirs, "memoryMB", &memory));
    TRY(network_for_create(request, network, err));
    _free_ char *template = e2b_template_name(theirs);
    *ret =
        json_pack("{ss, sO, ss, sO*, sO*, so*}", "template", template, "policy", network->policy, "idle",
                  "never", "env", json_object_get(body, "envVars"), "cpus", json_object_get(body, "cpuCount"),
                  "memory", memory ? json_integer(memory * (json_int_t)MIB) : NULL);
    return 0;
}

/* Its time counts from when it is ready. */
static int hand_over(Request *request, Sandbox *sandbox, usec_t timeout, Error *err) {
    json_t *description;
    TRY(sandbox_await_start(sandbox, err));
    e2b_start_sampling(sandbox);
    TRY(sandbox_set_expiry(sandbox, clock_wall() + timeout, err));
    TRY(e2b_describe_access(request, sandbox, &description, err));
    return respond(request, 201, description);
}

int e2b_create_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _network_ Network network = {};
    json_auto_t *order = NULL, *settings = NULL, *warnings = json_array();
    usec_t timeout = str_equal(url_path(request->head.target), STR("/sandboxes")) ? FIRST_GENERATION_TIMEOUT
                                                                                  : DEFAULT_TIMEOUT;
    /* The client itself acts on "mcp", and a sandbox is always "secure". */
    TRY(e2b_check_fields(request->json,
                         E2B_FIELDS("templateID", "timeout", "metadata", "envVars", "cpuCount", "memoryMB",
                                    "autoPause", "autoPauseMemory", "autoResume", "network",
                                    "allow_internet_access", "mcp", "secure"),
                         err));
    TRY(e2b_take_timeout(request, &timeout, err));
    TRY(take_settings(request->json, &settings, err));
    TRY(take_order(request, &network, &order, err));
    json_object_set(json_object_get(settings, "e2b"), "network", network.settings);
    TRY(e2b_advise(creation_begin(request, order, settings, warnings, &sandbox, err), E2B_GET_WIDER_KEY,
                   err));
    return creation_end(sandbox, hand_over(request, sandbox, timeout, err));
}

int e2b_get_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(e2b_find_sandbox(request, &sandbox, err));
    return respond(request, 200, describe(request, sandbox));
}

int e2b_kill_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return sandbox_remove(sandbox, err);
}

/* Clients encode each side twice before they join them. */
static void decode_twice(Buf *out, Str text) {
    _buf_ Buf once = {};
    url_decode_form(&once, text);
    url_decode(out, buf_str(&once));
}

static bool has_metadata(const Request *request, const Sandbox *sandbox) {
    _buf_ Buf wanted = {};
    url_query_get(request->head.target, STR("metadata"), &wanted);
    for (Str rest = buf_str(&wanted), pair, before, after; str_next(&rest, '&', &pair);) {
        _buf_ Buf key = {}, value = {};
        str_cut(pair, '=', &before, &after);
        decode_twice(&key, before);
        decode_twice(&value, after);
        const json_t *found = json_object_getn(metadata_of(sandbox), buf_str(&key).ptr, buf_len(&key));
        if (!found || !str_equal(json_str(found), buf_str(&value)))
            return false;
    }
    return true;
}

static bool has_state(const Request *request, const Sandbox *sandbox) {
    _buf_ Buf wanted = {};
    for (Str query = url_query(request->head.target); url_query_next(&query, STR("state"), &wanted);) {
    }
    return buf_len(&wanted) == 0 || strstr(buf_cstr(&wanted), state_of(sandbox));
}

static bool has_template(const Request *request, const Sandbox *sandbox) {
    _buf_ Buf theirs = {};
    url_query_get(request->head.target, STR("template"), &theirs);
    _free_ char *wanted = e2b_template_name(buf_cstr(&theirs));
    return !*wanted || streq(wanted, sandbox->spec.template);
}

/* RFC 3339 with any offset, into the form in which ours compare as text. */
static int take_start(const Request *request, Timestamp *ret, Error *err) {
    _buf_ Buf text = {};
    struct tm moment = {}, zone = {};
    if (!url_query_get(request->head.target, STR("startedAfter"), &text))
        return 0;
    char *rest = strptime(buf_cstr(&text), "%Y-%m-%dT%T", &moment);
    usec_t fraction = 0;
    if (rest && *rest == '.')
        for (usec_t unit = SEC; is_digit(*++rest);)
            fraction += (usec_t)(*rest - '0') * (unit /= 10);
    if (!rest || (*rest && !strptime(rest, "%z", &zone)))
        return fail(err, -EINVAL, "\"startedAfter\" is not a time; write it like 2026-01-31T12:00:00Z");
    time_t seconds = timegm(&moment) - zone.tm_gmtoff;
    *ret = timestamp_of((usec_t)MAX(seconds, 0) * SEC + fraction);
    return 0;
}

int e2b_list_sandboxes(Request *request, Error *err) {
    _buf_ Buf order = {};
    Timestamp start = {};
    TRY(take_start(request, &start, err));
    url_query_get(request->head.target, STR("order"), &order);
    json_t *list = json_array();
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->node->sandboxes, link)
        if (caller_sees(&request->caller, sandbox->spec.json) && !sandbox->remove_requested &&
            !sandbox->spec.is_builder && sandbox->state != SANDBOX_STARTING &&
            strcmp(sandbox->spec.created, start.text) >= 0 && has_state(request, sandbox) &&
            has_template(request, sandbox) && has_metadata(request, sandbox))
            json_array_append_new(list, describe(request, sandbox));
    return e2b_respond_page(request, list, "startedAt", "sandboxID", !str_equal(buf_str(&order), STR("asc")),
                            err);
}
