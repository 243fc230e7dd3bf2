#include "api/e2b/sandboxes.h"

#include <time.h>

#include "api/e2b/conventions.h"
#include "api/e2b/network.h"
#include "api/e2b/volumes.h"
#include "base/alloc.h"
#include "guest_client/system.h"
#include "http/url.h"
#include "service/guest.h"
#include "service/lifecycle.h"
#include "service/policy.h"
#include "service/tokens.h"

#define DEFAULT_TIMEOUT (5 * MINUTE)
#define SHORT_TIMEOUT (15 * SEC) /* E2B's default for a fork, and on the create route that has no /v2 */

enum {
    MAX_METADATA = 64 * KIB
};

int e2b_find_sandbox(const Request *request, SandboxInfo *ret, Error *err) {
    return service_get_sandbox(&request->caller, request_id(request), FIND_PRESENT, ret, err);
}

/* Leaves `*ret` alone if the body has no "timeout". */
static int parse_timeout(const Request *request, usec_t *ret, Error *err) {
    const json_t *value = json_object_get(request->json, "timeout");
    if (value && (!json_is_number(value) || json_number_value(value) < 0 ||
                  json_number_value(value) * SEC > SANDBOX_MAX_TTL))
        return fail(err, -EINVAL, "the timeout is out of range; give seconds, up to ten years");
    if (value)
        *ret = (usec_t)(json_number_value(value) * SEC);
    return 0;
}

static json_t *describe_identity(const Request *request, const SandboxInfo *sandbox) {
    return json_pack("{ss, ss, ss, ss, ss, so, sI, sI}", "sandboxID", sandbox->id, "templateID",
                     sandbox->template, "alias", sandbox->template, "clientID", "airlock", "envdVersion",
                     ENVD_VERSION, "domain", e2b_domain(request), "cpuCount", (json_int_t)sandbox->size.cpus,
                     "memoryMB", (json_int_t)(sandbox->size.memory / MIB));
}

/* What a client needs to use the sandbox, with its two tokens. */
static int describe_access(const Request *request, const char *id, json_t **ret, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    SandboxToken access, traffic;
    TRY(service_get_sandbox(&request->caller, id, FIND_AT_ONCE, &sandbox, err));
    TRY(service_issue_token(&request->caller, id, (TokenScope){TOKEN_FOR_ALL_PORTS}, &traffic, err));
    TRY(service_issue_token(&request->caller, id, (TokenScope){TOKEN_FOR_GUEST}, &access, err));
    *ret = describe_identity(request, &sandbox);
    return json_object_update_new(
        *ret, json_pack("{ss, ss}", "envdAccessToken", access.text, "trafficAccessToken", traffic.text));
}

static json_t *metadata_of(const SandboxInfo *sandbox) {
    return e2b_annotation(sandbox, "metadata") ?: sandbox->labels;
}

static const char *state_of(const SandboxInfo *sandbox) {
    return sandbox->is_running ? "running" : "paused";
}

static json_t *describe_mounts(const SandboxInfo *sandbox) {
    json_t *mounts = json_deep_copy(sandbox->volumes) ?: json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++)
        json_object_del(json_array_get(mounts, i), "read_only");
    return mounts;
}

static json_t *describe(const Request *request, const SandboxInfo *sandbox) {
    json_t *description = describe_identity(request, sandbox);
    json_object_update_new(description,
                           json_pack("{ss, ss, sI, ss, sn, sn, sO*, sO*, sO*, so, s{ss, sb}}", "startedAt",
                                     sandbox->created.text, "endAt",
                                     timestamp_of(sandbox->expires ?: clock_wall() + SANDBOX_MAX_TTL).text,
                                     "diskSizeMB", (json_int_t)(sandbox->size.disk / MIB), "state",
                                     state_of(sandbox), "pausedRetentionSeconds", "expiresAt", "metadata",
                                     metadata_of(sandbox), "network", e2b_annotation(sandbox, "network"),
                                     "allowInternetAccess", e2b_annotation(sandbox, "allowInternetAccess"),
                                     "volumeMounts", describe_mounts(sandbox), "lifecycle", "onTimeout",
                                     sandbox->suspends_on_timeout ? "pause" : "kill", "autoResume",
                                     !json_is_false(e2b_annotation(sandbox, "autoResume"))));
    return description;
}

static int parse_annotations(json_t *body, json_t **ret, OnTimeout *on_timeout, Error *err) {
    json_t *metadata = NULL;
    int pauses = false, keeps_memory = true, resumes = false;
    TRY(json_extract(body, err, "{s?o, s?b, s?b, s?{s?b}}", "metadata", &metadata, "autoPause", &pauses,
                     "autoPauseMemory", &keeps_memory, "autoResume", "enabled", &resumes));
    TRY(e2b_check_metadata(metadata, MAX_METADATA, err));
    if (resumes && !keeps_memory)
        return fail(err, -EINVAL,
                    "a sandbox that keeps no memory is not resumed by traffic; choose one of the two");
    *on_timeout = pauses ? ON_TIMEOUT_SUSPEND : ON_TIMEOUT_REMOVE;
    *ret = json_pack("{sO*, sO*, sb, sb, sb}", "metadata", metadata, "allowInternetAccess",
                     json_object_get(body, "allow_internet_access"), "autoResume", resumes, "autoPauseMemory",
                     keeps_memory, "boots", pauses && !keeps_memory);
    return 0;
}

/* Gives the body of the same request to /v1. The sandbox has a timeout, so idleness does not stop it. */
static int parse_settings(Request *request, Network *network, json_t **ret, Error *err) {
    const char *theirs;
    json_t *body = request->json;
    int memory = 0;
    TRY(json_extract(body, err, "{ss, s?i}", "templateID", &theirs, "memoryMB", &memory));
    json_auto_t *volumes = NULL;
    TRY(e2b_parse_mounts(&request->caller, json_object_get(body, "volumeMounts"), &volumes, err));
    TRY(network_for_create(request, network, err));
    _free_ char *template = e2b_template_name(theirs);
    *ret =
        json_pack("{ss, sO, ss, sO*, sO*, so*}", "template", template, "policy", network->policy, "idle",
                  "never", "env", json_object_get(body, "envVars"), "cpus", json_object_get(body, "cpuCount"),
                  "memory", memory ? json_integer(memory * (json_int_t)MIB) : NULL);
    return json_object_set(*ret, "volumes", volumes);
}

/* So that its metrics reach back to its start. If this fails, the first request for them starts the sampling.
 */
static void start_sampling(const Request *request, const char *id) {
    _guest_ GuestHandle *guest = NULL;
    if (service_open_guest(&request->caller, id, GUEST_OBSERVE, &guest, NULL) == 0)
        guest_start_sampling(guest_channel(guest));
}

/* The timeout counts from when the sandbox is ready. */
static int respond_when_started(Request *request, Creation *creation, usec_t timeout, Error *err) {
    const char *id = creation_id(creation);
    json_t *description;
    TRY(creation_wait(creation, err));
    start_sampling(request, id);
    TRY(service_set_expiry(&request->caller, id, clock_wall() + timeout, err));
    TRY(describe_access(request, id, &description, err));
    return respond(request, 201, description);
}

int e2b_create_sandbox(Request *request, Error *err) {
    _network_ Network network = {};
    json_auto_t *settings = NULL, *annotations = NULL;
    OnTimeout on_timeout;
    Creation *creation;
    usec_t timeout =
        str_equal(url_path(request->head.target), STR("/sandboxes")) ? SHORT_TIMEOUT : DEFAULT_TIMEOUT;
    /* The client itself acts on "mcp", and a sandbox is always "secure". */
    TRY(e2b_check_fields(request->json,
                         E2B_FIELDS("templateID", "timeout", "metadata", "envVars", "cpuCount", "memoryMB",
                                    "autoPause", "autoPauseMemory", "autoResume", "network",
                                    "allow_internet_access", "mcp", "secure", "volumeMounts"),
                         err));
    TRY(parse_timeout(request, &timeout, err));
    TRY(parse_annotations(request->json, &annotations, &on_timeout, err));
    TRY(parse_settings(request, &network, &settings, err));
    json_object_set(annotations, "network", network.settings);
    const CreateRequest create = {.settings = settings, .on_timeout = on_timeout, .annotations = annotations};
    TRY(e2b_advise(request_create_sandbox(request, create, &creation, err), E2B_GET_WIDER_KEY, err));
    return creation_finish(creation, respond_when_started(request, creation, timeout, err));
}

int e2b_get_sandbox(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    TRY(e2b_find_sandbox(request, &sandbox, err));
    return respond(request, 200, describe(request, &sandbox));
}

int e2b_kill_sandbox(Request *request, Error *err) {
    return service_remove_sandbox(&request->caller, request_id(request), err);
}

/* In the "metadata" filter, clients percent-encode each key and each value twice. */
static void decode_twice(Buf *out, Str text) {
    _buf_ Buf once = {};
    url_decode_form(&once, text);
    url_decode(out, buf_str(&once));
}

static bool has_metadata(const Request *request, const SandboxInfo *sandbox) {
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

static bool has_state(const Request *request, const SandboxInfo *sandbox) {
    _buf_ Buf wanted = {};
    for (Str query = url_query(request->head.target); url_query_next(&query, STR("state"), &wanted);) {
    }
    return buf_len(&wanted) == 0 || strstr(buf_cstr(&wanted), state_of(sandbox));
}

static bool has_template(const Request *request, const SandboxInfo *sandbox) {
    _buf_ Buf theirs = {};
    url_query_get(request->head.target, STR("template"), &theirs);
    _free_ char *wanted = e2b_template_name(buf_cstr(&theirs));
    return !*wanted || streq(wanted, sandbox->template);
}

/* Converts RFC 3339 with any offset into a Timestamp, which can be compared with ours as text. */
static int parse_started_after(const Request *request, Timestamp *ret, Error *err) {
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

typedef struct {
    const Request *request;
    Timestamp started_after;
    json_t *found;
} Listing;

static void append_if_selected(void *context, const SandboxInfo *sandbox) {
    const Listing *listing = context;
    const Request *request = listing->request;
    if (!sandbox->is_removing && !sandbox->is_builder && !sandbox->is_helper && !sandbox->is_starting &&
        strcmp(sandbox->created.text, listing->started_after.text) >= 0 && has_state(request, sandbox) &&
        has_template(request, sandbox) && has_metadata(request, sandbox))
        json_array_append_new(listing->found, describe(request, sandbox));
}

int e2b_list_sandboxes(Request *request, Error *err) {
    _buf_ Buf order = {};
    json_auto_t *found = json_array();
    Listing listing = {request, .found = found};
    TRY(parse_started_after(request, &listing.started_after, err));
    url_query_get(request->head.target, STR("order"), &order);
    TRY(service_list_sandboxes(&request->caller, &(SandboxQuery){}, append_if_selected, &listing, err));
    return e2b_respond_page(request, TAKE(found), "startedAt", "sandboxID",
                            !str_equal(buf_str(&order), STR("asc")), err);
}

/* A guest that Airlock has merely paused is still in memory, and is never booted. */
static int resume(const Caller *caller, const SandboxInfo *sandbox, bool with_memory, Error *err) {
    json_auto_t *next = json_pack("{sb}", "boots", json_is_false(e2b_annotation(sandbox, "autoPauseMemory")));
    const ResumeOptions options = {
        .boot = (!with_memory || json_is_true(e2b_annotation(sandbox, "boots"))) && !sandbox->is_paused,
        .may_be_running = true, /* someone else may resume it first */
        .annotations = next,
    };
    return service_resume(caller, sandbox->id, options, NULL, err);
}

/* Connecting to a running sandbox only ever postpones its end. After a pause, the timeout starts afresh. */
static int renew_timeout(const Caller *caller, const char *id, usec_t timeout, bool was_paused, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    TRY(service_get_sandbox(caller, id, FIND_AT_ONCE, &sandbox, err));
    usec_t end = clock_wall() + timeout;
    if ((was_paused && sandbox.has_timeout) || (sandbox.expires && sandbox.expires < end))
        return service_set_expiry(caller, id, end, err);
    return 0;
}

int e2b_connect(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    usec_t timeout = SANDBOX_TIMEOUT_ON_WAKING;
    int with_memory = true;
    json_t *description;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("timeout", "memory"), err));
    TRY(json_extract(request->json, err, "{s?b}", "memory", &with_memory));
    TRY(parse_timeout(request, &timeout, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    bool was_paused = !sandbox.is_running;
    TRY(was_paused ? resume(&request->caller, &sandbox, with_memory, err) : 0);
    TRY(renew_timeout(&request->caller, sandbox.id, timeout, was_paused, err));
    TRY(describe_access(request, sandbox.id, &description, err));
    return respond(request, was_paused ? 201 : 200, description);
}

int e2b_set_timeout(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    usec_t timeout = 0;
    TRY(json_extract(request->json, err, "{so}", "timeout", &(json_t *){NULL}));
    TRY(parse_timeout(request, &timeout, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    return service_set_expiry(&request->caller, sandbox.id, clock_wall() + timeout, err);
}

int e2b_pause(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    int with_memory = true;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("memory"), err));
    TRY(json_extract(request->json, err, "{s?b}", "memory", &with_memory));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    json_auto_t *next = json_pack("{sb}", "boots", !with_memory);
    const SuspendOptions options = {.fails_if_suspended = true, .annotations = next};
    return service_suspend(&request->caller, sandbox.id, options, NULL, err);
}

int e2b_fork(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    json_auto_t *children = NULL, *results = json_array();
    usec_t timeout = SHORT_TIMEOUT;
    json_int_t count = 1;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("count", "timeout"), err));
    TRY(json_extract(request->json, err, "{s?I}", "count", &count));
    TRY(parse_timeout(request, &timeout, err));
    TRY(service_check_fork_count(count, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    TRY(e2b_advise(service_fork(&request->caller, sandbox.id, NULL, count, &children, err),
                   "set its network anew, or " E2B_GET_ADMIN_KEY, err));
    for (size_t i = 0; i < json_array_size(children); i++) {
        const char *id = json_text(json_array_get(children, i), "id");
        json_t *description;
        TRY(service_set_expiry(&request->caller, id, clock_wall() + timeout, err));
        TRY(describe_access(request, id, &description, err));
        json_array_append_new(results, json_pack("{so}", "sandbox", description));
    }
    return respond(request, 201, TAKE(results));
}

int e2b_set_network(Request *request, Error *err) {
    static const char *const fixed_at_creation[] = {"allowPublicTraffic", "maskRequestHost"};
    _sandbox_info_ SandboxInfo sandbox = {};
    _network_ Network network = {};
    json_auto_t *outcome = NULL;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("allowOut", "denyOut", "rules", "allow_internet_access"),
                         err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    TRY(network_for_update(request, &network, err));
    TRY(e2b_advise(service_set_policy(&request->caller, sandbox.id, network.policy, false, &outcome, err),
                   E2B_GET_WIDER_KEY, err));

    json_t *settings = network.settings;
    json_auto_t *annotations =
        json_pack("{sO?, sO}", "allowInternetAccess", json_object_get(settings, "allow_internet_access"),
                  "network", settings);
    json_object_del(settings, "allow_internet_access");
    FOR_EACH(key, fixed_at_creation) {
        json_object_del(settings, *key);
        json_object_set(settings, *key, json_object_get(e2b_annotation(&sandbox, "network"), *key));
    }
    return service_annotate(&request->caller, sandbox.id, annotations, err);
}
